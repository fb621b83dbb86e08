/** A host's mistakes. Found after the grant, they would hold the session or run a tool twice. */

export function checkTool(tool: unknown): void {
  if (typeof tool !== "function") {
    throw new TypeError(`the tool must be a function of the grant, not of type ${typeof tool}`);
  }
}

export function checkWait(waitS: number): void {
  if (!(Number.isFinite(waitS) && waitS >= 0)) {
    throw new RangeError(`waitS must be a finite number of seconds from 0 up, not ${waitS}`);
  }
}

/** Takes what is left of the options once the known ones are out. JavaScript has no compiler. */
export function checkNoOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name !== undefined) throw new TypeError(`there is no option \`${name}\``);
}
