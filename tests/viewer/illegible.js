// Lists the text on a page that is off the screen, clipped by a box, or broken into very short lines.
() => {
  for (const each of document.querySelectorAll("details")) each.open = true;
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const text = walker.currentNode.data.trim().replace(/\s+/g, " "), parent = walker.currentNode.parentElement;
    if (!text || !parent.checkVisibility() || parent.closest("option, textarea, title")) continue;
    range.selectNodeContents(walker.currentNode);
    const box = range.getBoundingClientRect(), lines = new Set([...range.getClientRects()].map((line) => line.top));
    let [left, right] = [0, innerWidth];
    for (let outer = parent; outer; outer = outer.parentElement) {
      const style = getComputedStyle(outer), edges = outer.getBoundingClientRect();
      if (style.textOverflow === "ellipsis") right = Infinity;
      if (style.textOverflow === "ellipsis") break;
      if (style.overflowX !== "visible") [left, right] = [Math.max(left, edges.left), Math.min(right, edges.right)];
    }
    if (box.left < left - 1 || box.right > right + 4) found.push(`clipped: ${text}`);
    if (lines.size > 2 && box.width < 90) found.push(`narrow: ${text}`);
  }
  return document.documentElement.scrollWidth > innerWidth ? [...found, "the page scrolls sideways"] : found;
}
