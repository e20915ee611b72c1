// GraphQL Yoga with batches and persisted queries: node server.mjs PORT
import { createServer } from "node:http";
import { useAPQ } from "@graphql-yoga/plugin-apq";
import { createYoga } from "graphql-yoga";
import { schema, state } from "./schema.mjs";

const yoga = createYoga({ schema, batching: true, graphiql: false, plugins: [useAPQ()] });

// Two paths outside /graphql let a test read and change the state without touching the cached route.
function answer(request, response) {
  if (request.url === "/likes") {
    response.end(`${state.likes} likes`);
  } else if (request.url === "/repair" && request.method === "POST") {
    state.warehouseIsUp = true;
    response.end("repaired");
  } else {
    yoga(request, response);
  }
}

// Idle connections stay open for longer than a test lasts, so that none closes just as a request is sent on it.
createServer({ keepAliveTimeout: 300_000 }, answer).listen(Number(process.argv[2]), "127.0.0.1");
