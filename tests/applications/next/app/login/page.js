export default function Login() {
  return (
    <form method="post" action="/session">
      <input name="user" />
      <button type="submit">Sign in</button>
    </form>
  );
}
