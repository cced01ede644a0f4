// A real OpenID Connect provider on loopback: node provider.js PORT REDIRECT_URI ACCOUNTS_FILE
// It logs in any account in that file, whose claims it reads afresh each time.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, redirect, accounts] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "ldct", client_secret: "secret", redirect_uris: [redirect] }],
  pkce: { required: () => true },
  claims: { openid: ["sub"], email: ["email"], profile: ["preferred_username", "family_name", "given_name", "realm"] },
  features: { devInteractions: { enabled: false } }, // its own pages fetch a font from another site
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...JSON.parse(readFileSync(accounts))[sub] }) }),
});
const protocol = provider.callback();

createServer(async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return protocol(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><input name="account" aria-label="Account"><button>Go on</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}).listen(Number(port), "127.0.0.1");
