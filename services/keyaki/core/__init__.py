"""What every service shares: types, errors, settings, messages, the object store and HTTP."""
