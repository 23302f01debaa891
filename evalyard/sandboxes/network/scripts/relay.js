// The relay for an image with Node. relay.py in the folder above describes its lines.
const clients = new Map();
const tell = (line) => process.stdout.write(`${line}\n`);
let count = 0;

const server = require("net").createServer({ allowHalfOpen: true }, (client) => {
  const id = String(++count);
  clients.set(id, client.setNoDelay());
  tell(`${id} +`);
  client.on("data", (data) => tell(`${id} ${data.toString("hex")}`));
  for (const ending of ["end", "error"]) client.on(ending, () => tell(`${id} `));
});
server.listen(Number(process.argv[1]), "127.0.0.1", () => tell(server.address().port));

require("readline")
  .createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", (line) => {
    const [id, hex] = line.split(" ");
    if (id === "0") process.exit();
    const client = clients.get(id);
    if (!client) return;
    if (hex) return client.write(Buffer.from(hex, "hex"));
    clients.delete(id);
    client.end();
  });
