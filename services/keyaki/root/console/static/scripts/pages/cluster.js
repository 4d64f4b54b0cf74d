import { get } from "../api.js";
import { fill, h, svg } from "../dom.js";
import { count, host, size } from "../format.js";
import { badge, card, facts, meter } from "../parts/widgets.js";
import { poll } from "../polling.js";

const REFRESH_MS = 1000;

export function clusterPage(signal) {
  const notices = h("div");
  const totals = h("section.card");
  const board = h(".board");

  async function refresh() {
    const cluster = await get("cluster", {}, signal);
    const { leaves, mixers, running, queued, fan_in } = cluster.tree;
    const sum = (key) => leaves.reduce((total, leaf) => total + leaf[key], 0);
    fill(
      totals,
      facts({
        Leaves: count(leaves.length),
        Mixers: count(mixers.length),
        "Fan-in": count(fan_in),
        "Busy slots": `${sum("busy_slots")} of ${sum("slots")}`,
        "Leaf memory": `${size(sum("used_memory"))} of ${size(sum("memory"))}`,
        Running: count(running),
        Queued: count(queued),
      }),
    );
    drawTree(board, cluster);
  }

  poll(refresh, { every: REFRESH_MS, signal, notices });
  return [totals, card(h("h2", "Serving tree"), notices, board)];
}

function drawTree(board, cluster) {
  const root = rootBox(cluster);
  const mixers = cluster.tree.mixers.map(memberBox);
  const leaves = cluster.tree.leaves.map(memberBox);
  const tier = (boxes, absence) => h(".tier", boxes.length ? boxes : h("p.empty", absence));
  const wires = svg("svg.wires");
  const tree = h(".tree", wires, tier([root]), tier(mixers, "No mixer"), tier(leaves, "No leaf"));
  fill(board, tree);

  // The root routes each attempt afresh. This is how one that uses every leaf would go.
  const mixerOf = (index) => mixers[Math.floor(index / cluster.tree.fan_in) % mixers.length];
  const links = [
    ...mixers.map((mixer) => [root, mixer]),
    ...(mixers.length ? leaves.map((leaf, index) => [mixerOf(index), leaf]) : []),
  ];
  fill(wires, links.map(([parent, child]) => wire(tree, parent, child)));
}

function wire(tree, parent, child) {
  const [origin, from, to] = [tree, parent, child].map((box) => box.getBoundingClientRect());
  const centre = (box) => box.left + box.width / 2 - origin.left;
  const [start, end] = [from.bottom - origin.top, to.top - origin.top];
  const half = (start + end) / 2;
  const d = `M ${centre(from)} ${start} C ${centre(from)} ${half} ${centre(to)} ${half} ${centre(to)} ${end}`;
  return svg(child.querySelector(".slots .running") ? "path.running.flowing" : "path", { d });
}

function rootBox({ version, running_jobs, result_cache: cache }) {
  return h(
    ".member",
    h(".row", h("h3", "Root"), h("span.soft.push", `Keyaki ${version}`)),
    reading("Jobs running", count(running_jobs)),
    gauge("Result cache", cache.bytes, cache.capacity),
  );
}

function memberBox(member) {
  const { slots, busy_slots: busy, waiting_tasks: waiting } = member;
  const slot = (_, index) => h(index < busy ? "span.running" : "span");
  return h(
    ".member",
    { title: `${member.name}, version ${member.version}` },
    h(
      ".row",
      h("h3", member.role === "leaf" ? "Leaf" : "Mixer"),
      member.draining && badge("warning", "draining"),
      h("span.soft.push", host(member.address)),
    ),
    h(
      "div",
      reading("Slots", `${busy} of ${slots} busy${waiting ? `, ${waiting} waiting` : ""}`),
      h(".slots", Array.from({ length: slots }, slot)),
    ),
    gauge("Memory", member.used_memory, member.memory),
    member.role === "leaf" &&
      (member.cache_size
        ? gauge("Shard cache", member.cache_bytes, member.cache_size)
        : reading("Shard cache", "reads in place")),
  );
}

const reading = (label, value) => h(".row", h("span.soft", label), h("span.push", value));

function gauge(label, used, capacity) {
  return h("div", reading(label, `${size(used)} of ${size(capacity)}`), meter(used / capacity));
}
