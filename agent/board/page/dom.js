// Describes elements as plain data, and changes the page only where it differs. What stays keeps
// its focus, its selection and its place on the screen.

// Control and formatting characters, such as those that reverse the text after them.
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const ELEMENT = Symbol("element"); // nothing that was JSON can pass for one
const drawn = new WeakMap(); // by element, the description that it was last made to match

/** Spells out the characters with which a name could hide or pose as another. */
export function printable(text) {
  const spell = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replace(UNPRINTABLE, spell);
}

/**
 * Describes an element, as in h("p.note", {title: "…"}, "text").
 * Beside attributes there are `key`, which tells siblings apart, `on` for listeners, and `vars`
 * for CSS variables. Children may be nested in lists; null, false and "" are left out.
 */
export function h(selector, { key, on = {}, vars = {}, ...attributes }, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (classes.length) attributes.class = classes.join(" ");
  return { [ELEMENT]: true, tag, key, on, vars, attributes, children };
}

/** Makes an element's children match their descriptions. Anything but an element becomes text. */
export function patch(parent, children) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.id ?? node, node]));
  const counts = new Map();
  const nodes = [];
  for (const child of [children].flat(Infinity)) {
    if (child === null || child === undefined || child === false || child === "") continue;
    const kind = child[ELEMENT] ? `${child.tag} ${child.key ?? ""}` : "text";
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    const id = `${counts.get(kind)} ${kind}`;
    const node = child[ELEMENT] ? element(old.get(id), child) : text(old.get(id), child);
    drawn.set(node, { id, attributes: child.attributes, vars: child.vars });
    old.delete(id);
    nodes.push(node);
  }
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function text(node, value) {
  const words = printable(value);
  if (!node) return document.createTextNode(words);
  if (node.data !== words) node.data = words;
  return node;
}

function element(node, { tag, on, vars, attributes, children }) {
  node ??= document.createElement(tag);
  const before = { attributes: {}, vars: {}, ...drawn.get(node) };
  for (const name in { ...before.attributes, ...attributes }) {
    const value = attributes[name];
    if (value === before.attributes[name]) continue;
    if (value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, printable(value));
  }
  for (const name in vars) {
    if (vars[name] !== before.vars[name]) node.style.setProperty(`--${name}`, vars[name]);
  }
  for (const name in on) node[`on${name}`] = on[name];
  patch(node, children);
  return node;
}
