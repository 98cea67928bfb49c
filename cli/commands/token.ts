import type { Command } from "commander";
import { Refusal } from "../../engine/rules/refusal.ts";
import { configOption, loadSettings } from "../installation.ts";
import { namespaceOption } from "../output.ts";

interface TokenOptions {
  config?: string;
  namespace: string;
  service?: boolean;
}

export function addToken(program: Command): void {
  program
    .command("token")
    .description("Print a week's token for trying the API, signed with LAPSE_AUTH_SECRET or the settings' auth.secret")
    .argument("<account>", "whose token it is")
    .addOption(namespaceOption("the account's namespace").makeOptionMandatory())
    .option("--service", "give it a backend's scope")
    .addOption(configOption())
    .action(async (account: string, { config, namespace, service = false }: TokenOptions) => {
      const secret = process.env.LAPSE_AUTH_SECRET || (config && loadSettings({ config }).auth.secret);
      if (!secret)
        throw new Refusal("invalid", "Set LAPSE_AUTH_SECRET to the secret that `lapse dev` printed, or pass --config.");
      const { signToken } = await import("../../api/auth.ts");
      console.log(await signToken(secret, { namespace, account, service }));
    });
}
