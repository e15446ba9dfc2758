// Places the boxes of a graph in ranks from top to bottom, and routes its edges between them.

/**
 * @typedef {{ width: number, height: number, after: number[] }} Box
 * @typedef {{ x: number, y: number }} Point
 * @typedef {{ from: number, to: number, path: string }} Edge
 * @typedef {{ width: number, height: number, places: Point[], edges: Edge[] }} Layout
 * A box, or a point at which a long edge crosses a rank. Its `x` is its middle.
 * @typedef {{ width: number, rank: number, x: number, above: Slot[], below: Slot[] }} Slot
 */

const GAP_ACROSS = 18;
const GAP_DOWN = 34;
const SWEEPS = 4;

/** Beyond this many crossing points, long edges run straight, which keeps a dense map quick. */
const MOST_POINTS = 10000;

/** @type {(boxes: Box[]) => number[]} */
function ranksOf(boxes) {
  /** @type {number[][]} */
  const children = boxes.map(() => []);
  for (const [index, box] of boxes.entries()) for (const parent of box.after) children[parent].push(index);
  const blockers = boxes.map((box) => box.after.length);
  const ranks = boxes.map(() => 0);
  const free = [...boxes.keys()].filter((index) => blockers[index] === 0);
  for (const index of free) {
    for (const child of children[index]) {
      ranks[child] = Math.max(ranks[child], ranks[index] + 1);
      if (--blockers[child] === 0) free.push(child);
    }
  }
  return ranks;
}

/** @type {(slot: Slot, neighbours: Slot[]) => number} */
const pull = (slot, neighbours) =>
  neighbours.length > 0 ? neighbours.reduce((sum, other) => sum + other.x, 0) / neighbours.length : slot.x;

/**
 * Moves a rank's slots as near to their wishes as their order and widths allow: slots that would
 * overlap are pooled into a block, which stands at the mean of its members' wishes.
 * @type {(rank: Slot[], wish: (slot: Slot) => number) => void}
 */
function spread(rank, wish) {
  /** @type {{ members: number, sum: number }[]} */
  const blocks = [];
  let right = 0;
  const offsets = rank.map((slot) => {
    const offset = right + slot.width / 2;
    right += slot.width + GAP_ACROSS;
    const block = { members: 1, sum: wish(slot) - offset };
    for (
      let last = blocks.at(-1);
      last && last.sum / last.members > block.sum / block.members;
      last = blocks.at(-1)
    ) {
      blocks.pop();
      block.members += last.members;
      block.sum += last.sum;
    }
    blocks.push(block);
    return offset;
  });
  let index = 0;
  for (const { members, sum } of blocks) {
    for (const end = index + members; index < end; index++) rank[index].x = offsets[index] + sum / members;
  }
}

/** @type {(ranks: Slot[][]) => void} */
function arrange(ranks) {
  for (const rank of ranks) spread(rank, () => 0);
  for (let sweep = 0; sweep <= 2 * SWEEPS; sweep++) {
    const isDown = sweep % 2 === 0;
    for (const rank of isDown ? ranks : ranks.toReversed()) {
      const wishes = new Map(rank.map((slot) => [slot, pull(slot, isDown ? slot.above : slot.below)]));
      /** @type {(slot: Slot) => number} */
      const wish = (slot) => wishes.get(slot) ?? 0;
      rank.sort((a, b) => Math.round(wish(a)) - Math.round(wish(b)));
      spread(rank, wish);
    }
  }
}

/** @type {(boxes: Box[]) => Layout} */
export function layout(boxes) {
  /** @type {Slot[][]} */
  const ranks = [];
  /** @type {(width: number, rank: number) => Slot} */
  function addSlot(width, rank) {
    const slot = { width, rank, x: 0, above: [], below: [] };
    while (ranks.length <= rank) ranks.push([]);
    ranks[rank].push(slot);
    return slot;
  }
  const slots = ranksOf(boxes).map((rank, index) => addSlot(boxes[index].width, rank));
  let points = 0;
  const routes = boxes.flatMap((box, to) =>
    box.after.map((from) => {
      const chain = [slots[from]];
      for (let rank = slots[from].rank + 1; rank < slots[to].rank && points < MOST_POINTS; rank++, points++) {
        chain.push(addSlot(0, rank));
      }
      chain.push(slots[to]);
      for (const [index, lower] of chain.slice(1).entries()) {
        chain[index].below.push(lower);
        lower.above.push(chain[index]);
      }
      return { from, to, chain };
    }),
  );
  arrange(ranks);

  const heights = ranks.map(() => 0);
  for (const [index, { rank }] of slots.entries())
    heights[rank] = Math.max(heights[rank], boxes[index].height);
  const tops = [0];
  for (const height of heights) tops.push(tops[tops.length - 1] + height + GAP_DOWN);
  const all = ranks.flat();
  const left = all.reduce((least, slot) => Math.min(least, slot.x - slot.width / 2), Infinity);
  for (const slot of all) slot.x = Math.round(slot.x - left);

  const edges = routes.map(({ from, to, chain }) => {
    let path = `M${chain[0].x} ${tops[chain[0].rank] + boxes[from].height}`;
    for (const [index, lower] of chain.slice(1).entries()) {
      const upper = chain[index];
      const [leave, enter] = [tops[upper.rank] + heights[upper.rank], tops[lower.rank] - 7];
      const middle = (leave + enter) / 2;
      path += `V${leave}C${upper.x} ${middle} ${lower.x} ${middle} ${lower.x} ${enter}`;
    }
    return { from, to, path: `${path}v6m-3.5-4.5l3.5 4.5l3.5-4.5` };
  });
  return {
    width: all.reduce((most, slot) => Math.max(most, slot.x + slot.width / 2), 0),
    height: Math.max(0, tops[ranks.length] - GAP_DOWN),
    places: slots.map((slot) => ({ x: slot.x - slot.width / 2, y: tops[slot.rank] })),
    edges,
  };
}
