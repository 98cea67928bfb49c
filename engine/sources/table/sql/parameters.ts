import pg from "pg";

/** Gathers a statement's parameters as its text is built. */
export class Parameters {
  readonly values: unknown[] = [];

  add(value: unknown): string {
    return `$${this.values.push(value)}`;
  }
}

/** For a statement that is stored. Every value that it is given is a list of texts. */
export class Literals extends Parameters {
  override add(texts: string[]): string {
    return pg.escapeLiteral(`{${texts.map((text) => `"${text.replace(/["\\]/g, "\\$&")}"`).join()}}`);
  }
}
