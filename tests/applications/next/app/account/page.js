// Reading a cookie makes Next.js render this page for each request.
import { cookies } from "next/headers";

export default async function Account() {
  const user = (await cookies()).get("sid")?.value ?? "guest";
  return <h1>{`Account of ${user}`}</h1>;
}
