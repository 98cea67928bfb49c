// Loaded into each of Lapse's processes, so that the product itself has no switch for any of this.
import { registerHooks } from "node:module";

// SIGUSR2 throws the wall clock off by CLOCK_OFFSET, and the next one puts it back.
let offset = 0;
process.on("SIGUSR2", () => {
  offset = offset === 0 ? Number(process.env.CLOCK_OFFSET) : 0;
});
const trueNow = Date.now;
Date.now = () => trueNow() + offset;
globalThis.Date = new Proxy(Date, {
  construct: (target, args, subclass) => Reflect.construct(target, args.length > 0 ? args : [Date.now()], subclass),
});

const edit = JSON.parse(process.env.EDIT ?? "null");
if (edit) {
  registerHooks({
    load(url, context, next) {
      const loaded = next(url, context);
      return url.replace(/\.ts$/, ".js").endsWith(edit.file.replace(/^dist/, ""))
        ? { ...loaded, source: String(loaded.source).replace(edit.from, edit.to) }
        : loaded;
    },
  });
}
