//! Folds text: reduces it to a form that is the same for all spellings of one value.
//!
//! A database finds the row `José` for `jose`, and user 7 for `007`. Different values may also fold to the same form,
//! which only makes a purge remove more entries. Nodes compare folded forms with each other, so after a change to this
//! file an upgrade needs a purge.

use std::sync::LazyLock;

use regex_lite::Regex;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// A date, a time or both, with any punctuation between the fields.
static DELIMITED_TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\d{1,4}([[:punct:] ]+\d\d?){2}([[:punct:] tz][[:punct:] tz\d]*)?|\d\d?:\d\d?)$")
        .expect("the pattern is valid")
});

pub fn fold(text: &str) -> String {
    let text = transliterate(text);
    let text = text.trim();
    let mut value = plain_number(text).or_else(|| compact_time(text)).unwrap_or_else(|| text.into());
    value.retain(char::is_alphanumeric);
    // Without its punctuation it may be a number, and must then fold as that number does.
    let value = plain_number(&value).unwrap_or(value);
    merge_letters(shortest_digits(&value))
}

/// In lower case and without accents. All letters but Chinese characters, which sound alike too often, become ASCII.
fn transliterate(text: &str) -> String {
    // MySQL's older collations take all characters above U+FFFF for the same one.
    let counts = |letter: &char| match letter {
        ' '..='~' => true,
        _ => letter.is_alphanumeric() && !is_combining_mark(*letter) && *letter <= '\u{ffff}',
    };
    let mut plain = String::new();
    for letter in text.nfkd().filter(counts).flat_map(char::to_uppercase).flat_map(char::to_lowercase) {
        match letter {
            '\u{3400}'..='\u{9fff}' => plain.push(letter),
            _ => plain.push_str(deunicode::deunicode_char(letter).unwrap_or_default()),
        }
    }
    plain.to_ascii_lowercase()
}

/// MySQL compares text with a number in floating point, so digits beyond that precision do not count.
fn plain_number(text: &str) -> Option<String> {
    text.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number.to_string())
}

/// `2024-1-5 9:30` as `20240105093000`. What follows the seconds is dropped.
fn compact_time(text: &str) -> Option<String> {
    let fields = text.split(|letter: char| !letter.is_ascii_digit()).filter(|field| !field.is_empty());
    if DELIMITED_TIME.is_match(text) {
        return Some(fields.chain(std::iter::repeat("")).take(6).map(|field| format!("{field:0>2}")).collect());
    }
    let is_digits = |part: &str| part.len() >= 6 && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once('t').filter(|(date, time)| is_digits(date) && is_digits(time)).map(|_| fields.collect())
}

/// Drops leading zeros. Digits may also be a date, which is the same without its century and without midnight.
fn shortest_digits(value: &str) -> &str {
    if !value.bytes().all(|byte| byte.is_ascii_digit()) {
        return value.trim_start_matches('0');
    }
    let short = value.strip_prefix("19").or(value.strip_prefix("20")).filter(|rest| matches!(rest.len(), 6 | 12));
    let value = short.unwrap_or(value);
    value.strip_suffix("000000").unwrap_or(value).trim_start_matches('0')
}

/// Collations disagree: `ß` is `s` or `ss`, `ä` is `a` or `ae`, and `ü` is `u`, `ue` or `y`. Each group becomes one.
fn merge_letters(value: &str) -> String {
    let mut merged = String::new();
    for letter in value.chars().map(|letter| if letter == 'y' { 'u' } else { letter }) {
        if !matches!((merged.chars().next_back(), letter), (Some('s'), 's') | (Some('a' | 'o' | 'u'), 'e')) {
            merged.push(letter);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::fold;

    #[test]
    fn spellings_of_one_value_fold_alike_and_other_values_do_not() {
        let values: &[&[&str]] = &[
            &["7", "007", "+7", " 7", "\t7 ", "7.0", "7.", "7e0", "70E-1", "7.00000000000000000001", "７"],
            &["70", "7e1"],
            &["0", "-0", "0.00"],
            &["1.25", "01.250"],
            &["José", "JOSE ", "jose\u{301}", "jo\u{200b}se", "ｊｏｓｅ", "𝐉ose"],
            &["Straße", "STRASSE", "strase"],
            &["Müller", "Mueller", "muller", "Myller"],
            &["Łódź", "lodz"],
            &["ΟΔΌΣ", "οδος"],
            &["Ёж", "еж"],
            &["カナ", "かな", "ｶﾅ"],
            &["张"],
            &["章"],
            &["hi😀", "hi😎"],
            &["my-post-1", "My Post 1"],
            &["my-post-10"],
            &["123e4567-e89b-02d3-a456-426614174000", "{123E4567E89B02D3A456426614174000}"],
            &["00000000-0000-0000-0000-0000000003e1", "000000000000000000000000000003E1"],
            &["2024-01-05", "2024-1-5", "24/1/5", "20240105", "240105", "2024-01-05 00:00:00.000", "20240105000000"],
            &["2005-01-05", "05-1-5", "050105", "050105000000"],
            &["2024-01-05T09:30:00+00:00", "2024-1-5 9:30", "2024-01-05T09:30Z", "20240105T093000", "240105093000"],
            &["2024-01-10"],
            &["2024-10-01"],
            &["2024-01-05-first"],
            &["2024-01-05-second"],
            &["09:30:00", "9:30", "093000"],
        ];
        let mut seen = std::collections::HashMap::new();
        for spellings in values {
            spellings.iter().for_each(|other| assert_eq!(fold(other), fold(spellings[0]), "{other}"));
            assert_eq!(seen.insert(fold(spellings[0]), spellings[0]), None, "{}", spellings[0]);
        }
    }
}
