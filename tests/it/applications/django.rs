//! Django with its admin site, behind gunicorn and WhiteNoise.

use super::answer::Answer;
use super::application::Application;
use super::browser::Browser;
use super::comparison::{Website, compare};

const LOGIN: &str = "/admin/login/?next=/admin/";
const STATIC_FILES: &str = r#"(?:href|src)="(/static/[^"]+)""#;

#[test]
fn django_answers_the_same_with_only_an_origin() {
    compare(Application::django, "", |site| {
        script(site);
        language_cookie_chooses_the_cached_page(site);
    });
}

/// The config says that only `sessionid` matters, so a page that is cached may ignore the language cookie.
#[test]
fn django_answers_the_same_with_its_session_cookie_named() {
    compare(Application::django, "defaults: {session_cookies: [sessionid]}", |site| {
        script(site);
        other_cookies_do_not_prevent_hits(site);
    });
}

#[test]
fn django_answers_the_same_with_its_language_cookie_in_the_key() {
    let yaml = "defaults: {session_cookies: [sessionid], key: {cookies: [django_language]}}";
    compare(Application::django, yaml, |site| {
        let german = language_cookie_chooses_the_cached_page(site);
        german.open("/opening-day/2/").gets_hit("Montag 2");
    });
}

fn script(site: &Website) {
    let ann = Browser::new(site, "ann").with_analytics();
    let bob = Browser::new(site, "bob").through_mesh();
    sign_in_with_two_tabs_open(&ann);
    sign_in_with_two_tabs_open(&bob);
    each_user_gets_their_own_pages(site, &ann, &bob);
    static_files_are_hits_for_a_signed_in_user(&ann);
    edit_shows_for_everyone(site, &ann, &bob);
    sign_out(&ann);
    bob.open("/admin/").gets_twice(200, "<strong>bob</strong>");
    language_cookie_reaches_the_application(site);
    public_pages_are_hits_for_guests(site);
    static_file_is_read_in_every_way(site);
}

/// The field that a form on this page must be sent with.
#[track_caller]
fn csrf_field(page: &Answer) -> String {
    format!("csrfmiddlewaretoken={}", page.find(r#"name="csrfmiddlewaretoken" value="(\w+)""#))
}

/// If the second tab's request lost its CSRF cookie, Django would set a new one and refuse the first tab's form.
fn sign_in_with_two_tabs_open(user: &Browser) {
    user.open("/admin/").gets(302, &format!("location: {LOGIN}"));
    let first_tab = user.open(LOGIN).gets(200, "Log in");
    let second_tab = user.open(LOGIN).gets(200, "Log in");
    let form = |tab, password| format!("{}&username={}&password={password}", csrf_field(tab), user.name);
    let password = format!("{}-password", user.name);
    user.submit(LOGIN, &form(&second_tab, "wrong")).gets(200, "Please enter the correct username");
    user.submit(LOGIN, &form(&first_tab, &password)).gets(302, "set-cookie: sessionid");
}

fn each_user_gets_their_own_pages(site: &Website, ann: &Browser, bob: &Browser) {
    let guest = Browser::new(site, "guest");
    ann.open("/admin/").gets_twice(200, "<strong>ann</strong>");
    bob.open("/admin/").gets_twice(200, "<strong>bob</strong>");
    guest.open("/admin/").gets_twice(302, LOGIN);

    ann.open("/greeting/").gets_twice(200, "Hello, ann");
    guest.open("/greeting/").gets_hit("Hello, guest");
    bob.open("/greeting/").gets_twice(200, "Hello, bob");
    ann.open("/greeting/").gets_twice(200, "Hello, ann");
}

/// No guest has asked for these files, and the application answers this browser in Brotli.
fn static_files_are_hits_for_a_signed_in_user(user: &Browser) {
    for file in user.open("/admin/").gets(200, "Site administration").find_all(STATIC_FILES) {
        user.load(&file).gets_hit("content-type: text/");
    }
}

fn edit_shows_for_everyone(site: &Website, editor: &Browser, colleague: &Browser) {
    let (list, change) = ("/admin/shop/product/", "/admin/shop/product/1/change/");
    let guest = Browser::new(site, "guest");
    guest.open("/products/1/").gets_twice(200, "Kettle");
    colleague.open(list).gets_twice(200, "Kettle");

    let form = editor.open(change).gets(200, "Kettle");
    editor.submit(change, &format!("{}&name=Teapot&_save=Save", csrf_field(&form))).gets(302, "set-cookie: messages");
    editor.open(list).gets(200, "was changed successfully");
    editor.open(list).gets(200, "Teapot");
    colleague.open(list).gets_twice(200, "Teapot");
    guest.open("/products/1/").gets_twice(200, "Teapot");
    guest.open("/products/2/").gets_twice(404, "Not Found");
    guest.submit(change, "name=Stolen").gets(403, "CSRF");
}

fn sign_out(user: &Browser) {
    let page = user.open("/admin/").gets(200, "Log out");
    user.submit("/admin/logout/", &csrf_field(&page)).gets(200, "Logged out");
    user.open("/admin/").gets_twice(302, LOGIN);
    user.open("/greeting/").gets_twice(200, "Hello, guest");
}

/// A guest whose browser asks for English, and who has picked German on the site.
fn german_guest(site: &Website) -> Browser<'_> {
    let guest = Browser::new(site, "german");
    let form = guest.open("/language/").gets(200, "Language");
    let fields = format!("{}&language=de&next=/", csrf_field(&form));
    guest.submit("/i18n/setlang/", &fields).gets(302, "set-cookie: django_language");
    guest
}

fn language_cookie_reaches_the_application(site: &Website) {
    let (german, english) = (german_guest(site), Browser::new(site, "english"));
    german.open(LOGIN).gets_twice(200, "Anmelden");
    english.open(LOGIN).gets_twice(200, "Log in");

    // What was made for one guest's cookie must not be stored for those who lack it.
    german.open("/opening-day/1/").gets(200, "Montag 1");
    Browser::new(site, "guest").open("/opening-day/1/").gets_hit("Monday 1");
    let french = Browser::new(site, "french").with_header("Accept-Language", "fr-FR,fr;q=0.9");
    french.open("/opening-day/1/").gets_hit("lundi 1");
}

/// The English page is in the cache before the guest with the cookie asks. Returns that guest.
fn language_cookie_chooses_the_cached_page(site: &Website) -> Browser<'_> {
    let (german, english) = (german_guest(site), Browser::new(site, "english"));
    english.open("/opening-day/2/").gets_hit("Monday 2");
    german.open("/opening-day/2/").gets_twice(200, "Montag 2");
    english.open("/opening-day/2/").gets_hit("Monday 2");
    german
}

fn public_pages_are_hits_for_guests(site: &Website) {
    for guest in Browser::guests(site) {
        let style = guest.open("/").gets_hit("Welcome to the shop").find(STATIC_FILES);
        guest.load(&style).gets_hit("content-type: text/css");
    }
}

fn other_cookies_do_not_prevent_hits(site: &Website) {
    let guest = Browser::new(site, "guest");
    guest.open(LOGIN).gets(200, "set-cookie: csrftoken");
    guest.open("/?page=2").gets_hit("Welcome to the shop");
}

/// Each query names a new entry, so that a HEAD and a range are each the first request for one.
fn static_file_is_read_in_every_way(site: &Website) {
    let guest = Browser::new(site, "uncompressed").without_header("Accept-Encoding");
    let style = guest.open("/").gets(200, "Welcome to the shop").find(STATIC_FILES);
    let (by_head, by_range) = (format!("{style}?v=1"), format!("{style}?v=2"));

    guest.fetch("HEAD", &by_head).gets_hit("content-type: text/css");
    for range in ["0-9", "10-19"] {
        let step = guest.fetch("GET", &by_range).header("Range", &format!("bytes={range}"));
        step.gets_twice(206, &format!("content-range: bytes {range}/"));
    }
    for target in [by_head, by_range] {
        let file = guest.fetch("GET", &target).gets_hit("content-type: text/css");
        let etag = file.response.header("etag").unwrap();
        guest.fetch("GET", &target).header("If-None-Match", etag).gets_twice(304, "");
    }
}
