// A static page that a server action changes.
import { revalidatePath } from "next/cache";

// Next.js may load this module more than once in a process, so the count is a global.
const signatures = () => globalThis.signatures ?? 0;

async function sign() {
  "use server";
  globalThis.signatures = signatures() + 1;
  revalidatePath("/guestbook");
}

export default function Guestbook() {
  return (
    <form action={sign}>
      <h1>{`Signatures: ${signatures()}`}</h1>
      <button type="submit">Sign</button>
    </form>
  );
}
