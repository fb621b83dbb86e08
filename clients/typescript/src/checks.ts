/** Checks of a host's arguments. A mistake found after the grant would hold the session. */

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

/** Refuse the options that are left once the known ones are taken out. */
export function checkNoOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name !== undefined) throw new TypeError(`there is no option \`${name}\``);
}
