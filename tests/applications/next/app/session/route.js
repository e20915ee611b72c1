// Signs in the user that the form names, or signs out if it names nobody.
import { cookies } from "next/headers";

export async function POST(request) {
  const user = (await request.formData()).get("user");
  const jar = await cookies();
  if (user) jar.set("sid", user, { httpOnly: true });
  else jar.delete("sid");
  return new Response(null, { status: 303, headers: { Location: "/" } });
}
