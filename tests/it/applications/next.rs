//! Next.js with the App Router, middleware and a server action.

use super::application::Application;
use super::browser::Browser;
use super::comparison::{Website, compare};
use super::step::Step;

#[test]
fn next_answers_the_same_with_only_an_origin() {
    compare(Application::next, "", |site| {
        let ann = Browser::new(site, "ann").with_analytics();
        let bob = Browser::new(site, "bob").through_mesh();
        for member in [&ann, &bob] {
            member.submit("/session", &format!("user={}", member.name)).gets(303, "set-cookie: sid");
        }
        middleware_keeps_strangers_out(site, &ann, &bob);
        assets_are_hits_for_a_signed_in_user(&ann);
        each_user_gets_their_own_account(site, &ann, &bob);
        server_action_shows_in_the_page_and_its_data(site, &bob);
        ann.submit("/session", "user=").gets(303, "set-cookie: sid");
        ann.open("/members").gets_twice(307, "/login");
        public_pages_are_hits_for_guests(site);
    });
}

/// Asks for a page's React Server Components, as the router does when a link is followed.
fn components<'a>(browser: &'a Browser, path: &str) -> Step<'a> {
    browser.fetch("GET", &format!("{path}?_rsc=1wtp7")).header("RSC", "1").header("Next-Url", "/")
}

/// The members' page says `s-maxage=31536000` and does not vary on `Cookie`.
fn middleware_keeps_strangers_out(site: &Website, ann: &Browser, bob: &Browser) {
    let strangers = [Browser::new(site, "stranger"), Browser::new(site, "tracked").with_analytics().through_mesh()];
    for member in [ann, bob] {
        let page = member.open("/members").gets_twice(200, "Prices for members");
        assert_eq!(page.response.header("cache-control"), Some("s-maxage=31536000"));
        components(member, "/members").gets_twice(200, "Prices for members");
        for stranger in &strangers {
            stranger.open("/members").gets_twice(307, "/login");
            components(stranger, "/members").gets_twice(307, "/login");
        }
    }
}

/// No guest has asked for these files.
fn assets_are_hits_for_a_signed_in_user(member: &Browser) {
    let page = member.open("/members").gets(200, "Prices for members");
    for file in page.find_all(r#"(?:href|src)="(/_next/static/[^"]+)""#) {
        member.load(&file).gets_hit(if file.ends_with(".css") { "sans-serif" } else { "javascript" });
    }
}

fn each_user_gets_their_own_account(site: &Website, ann: &Browser, bob: &Browser) {
    for person in [ann, &Browser::new(site, "guest"), bob] {
        let heading = format!("Account of {}", person.name);
        person.open("/account").gets_twice(200, &heading);
        components(person, "/account").gets_twice(200, &heading);
    }
}

/// The action is a POST to the page's own URL, and calls `revalidatePath`.
fn server_action_shows_in_the_page_and_its_data(site: &Website, member: &Browser) {
    let guest = Browser::new(site, "guest");
    let everyone_reads = |text| {
        let page = guest.open("/guestbook").gets_hit(text);
        components(&guest, "/guestbook").gets_hit(text);
        member.open("/guestbook").gets_twice(200, text);
        components(member, "/guestbook").gets_twice(200, text);
        page
    };
    let action = everyone_reads("Signatures: 0").find(r#"name="\$ACTION_ID_(\w+)""#);

    let call = member.fetch("POST", "/guestbook").header("Next-Action", &action);
    call.body("text/plain;charset=UTF-8", "[]").gets(200, "Signatures: 1");
    everyone_reads("Signatures: 1");

    // A browser that has not run the page's scripts sends the form itself.
    let form = format!("--end\r\nContent-Disposition: form-data; name=\"$ACTION_ID_{action}\"\r\n\r\n\r\n--end--\r\n");
    guest.navigate("POST", "/guestbook").body("multipart/form-data; boundary=end", &form).gets(200, "Signatures: 2");
    everyone_reads("Signatures: 2");
}

fn public_pages_are_hits_for_guests(site: &Website) {
    for guest in Browser::guests(site) {
        components(&guest, "/").gets_hit("content-type: text/x-component");
        guest.open("/").gets_hit("<h1>Welcome to the shop</h1>");
        // Only the `RSC` header tells this from the page.
        guest.fetch("GET", "/").header("RSC", "1").gets_hit("content-type: text/x-component");
        guest.open("/missing").gets_twice(404, "could not be found");
    }
}
