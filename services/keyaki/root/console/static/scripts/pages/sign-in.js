import { session, signIn } from "../api.js";
import { fill, h } from "../dom.js";
import { brand, failure } from "../parts/widgets.js";

export const linkedToken = () => new URLSearchParams(location.hash.slice(1)).get("token");

/** Gives the cluster's description once a token from the link, the tab or the user is accepted. */
export async function signedIn() {
  // A fragment is never sent to a server, and is taken out of the address at once.
  const linked = linkedToken();
  if (linked) history.replaceState(null, "", location.pathname);
  const token = linked ?? session.token;
  return token ? signIn(token).catch(ask) : ask();
}

function ask(earlierError) {
  return new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, autocomplete: "off" });
    const notices = h("div", { hidden: true });
    function refuse(error) {
      const shown = error.status === 401 ? { message: "The root refused that token." } : error;
      fill(notices, failure(shown)).hidden = false;
    }
    function onsubmit(event) {
      event.preventDefault();
      signIn(input.value.trim()).then(resolve, refuse);
    }
    const form = h(
      "form.card.sign-in",
      { onsubmit },
      brand(),
      h("label", "Token", input),
      notices,
      h("button.primary", "Sign in"),
      h(
        "p.soft",
        "keyaki up prints the file that holds its token. On Kubernetes it is in the release's Secret.",
      ),
    );
    fill(document.body, form);
    if (earlierError) refuse(earlierError);
    input.focus();
  });
}
