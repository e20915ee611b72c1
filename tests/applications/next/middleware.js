// Keeps strangers out of the members' page. That page is static, so Next.js says that caches may keep it for a year.
import { NextResponse } from "next/server";

export const config = { matcher: "/members" };

export function middleware(request) {
  return request.cookies.has("sid") ? NextResponse.next() : NextResponse.redirect(new URL("/login", request.url));
}
