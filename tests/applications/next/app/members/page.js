export default function Members() {
  return <h1>Prices for members</h1>;
}
