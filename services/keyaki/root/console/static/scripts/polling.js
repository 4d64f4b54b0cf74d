import { fill } from "./dom.js";
import { failure } from "./parts/widgets.js";

/**
 * Repeats `step` until it returns true or the signal aborts. A failure is shown in `notices`, and
 * ends the polling unless it may pass, as when the root restarts.
 */
export async function poll(step, { every, signal, notices }) {
  while (!signal.aborted) {
    let pause = every;
    try {
      const finished = await step();
      fill(notices).hidden = true;
      if (finished) return;
    } catch (error) {
      if (signal.aborted) return;
      fill(notices, failure(error)).hidden = false;
      if (!(error.status >= 500 || error.status === 429)) return;
      pause = 2000;
    }
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/** A function that gives a new signal, and aborts the one before. All abort with `parent`. */
export function inTurn(parent = new AbortController().signal) {
  let current = new AbortController();
  return () => {
    current.abort();
    current = new AbortController();
    return AbortSignal.any([parent, current.signal]);
  };
}
