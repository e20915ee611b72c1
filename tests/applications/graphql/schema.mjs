// The shop's GraphQL schema, and the state behind it.
import { GraphQLError } from "graphql";
import { createSchema } from "graphql-yoga";

export const state = { likes: 0, warehouseIsUp: false };

const users = new Map([
  ["Bearer ann-token", "ann"],
  ["Bearer bob-token", "bob"],
]);

function stock() {
  if (!state.warehouseIsUp) throw new GraphQLError("The warehouse is down");
  return 12;
}

export const schema = createSchema({
  typeDefs: `
    type Query {
      name: String!
      likes: Int!
      stock: Int
      me: String
      echo(text: String!): String!
    }
    type Mutation {
      like: Int!
    }
  `,
  resolvers: {
    Query: {
      name: () => "Kettle",
      likes: () => state.likes,
      stock,
      me: (_parent, _arguments, { request }) => users.get(request.headers.get("authorization")),
      echo: (_parent, { text }) => text,
    },
    Mutation: {
      like: () => ++state.likes,
    },
  },
});
