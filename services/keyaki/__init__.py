"""Keyaki: GoogleSQL over open tables in S3, executed by a Dremel serving tree."""
