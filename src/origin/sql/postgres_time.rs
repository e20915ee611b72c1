//! PostgreSQL's dates and timestamps as JSON strings, spelt as its own `row_to_json` spells them in UTC.
//!
//! The server counts days or microseconds from the start of the year 2000. The least and the greatest number stand
//! for `-infinity` and `infinity`.

use std::io::{self, Write};

use time::format_description::BorrowedFormatItem;
use time::macros::{datetime, format_description};
use time::{Duration, PrimitiveDateTime};

type TimeFormat = &'static [BorrowedFormatItem<'static>];

const DATE: TimeFormat = format_description!("-[month]-[day]");
const WHOLE_SECONDS: TimeFormat = format_description!("-[month]-[day]T[hour]:[minute]:[second]");
const WITH_FRACTION: TimeFormat = format_description!("-[month]-[day]T[hour]:[minute]:[second].[subsecond]");

const EPOCH: PrimitiveDateTime = datetime!(2000-01-01 0:00);
const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The calendar repeats itself every 400 years.
const DAYS_IN_400_YEARS: i64 = 146_097;

pub fn write_date(days: i64, json: &mut Vec<u8>) -> io::Result<()> {
    if days >= i32::MAX.into() || days <= i32::MIN.into() {
        return write_infinity(days, json);
    }
    write_finite(days, 0, DATE, "", json)
}

pub fn write_timestamp(micros: i64, zoned: bool, json: &mut Vec<u8>) -> io::Result<()> {
    if matches!(micros, i64::MIN | i64::MAX) {
        return write_infinity(micros, json);
    }
    let format = if micros % 1_000_000 == 0 { WHOLE_SECONDS } else { WITH_FRACTION };
    let zone = if zoned { "+00:00" } else { "" };
    write_finite(micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY), format, zone, json)
}

fn write_infinity(sign: i64, json: &mut Vec<u8>) -> io::Result<()> {
    json.write_all(if sign > 0 { b"\"infinity\"" } else { b"\"-infinity\"" })
}

/// PostgreSQL allows years up to 5,874,897, which is more than the `time` crate does. So the crate is given the same
/// day in the years 2000 to 2399, and the real year is written here.
fn write_finite(days: i64, micros: i64, format: TimeFormat, zone: &str, json: &mut Vec<u8>) -> io::Result<()> {
    let moved = EPOCH + Duration::days(days.rem_euclid(DAYS_IN_400_YEARS)) + Duration::microseconds(micros);
    let year = i64::from(moved.year()) + 400 * days.div_euclid(DAYS_IN_400_YEARS);
    // The year before 1 is 1 BC.
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    write!(json, "\"{year:04}")?;
    moved.format_into(json, format).map_err(io::Error::other)?;
    write!(json, "{zone}{era}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
        let mut json = Vec::new();
        write(&mut json).unwrap();
        serde_json::from_slice(&json).unwrap()
    }

    #[test]
    fn dates_are_written_to_both_ends_of_the_servers_range() {
        let date = |days| written(|json| write_date(days, json));
        assert_eq!(date(-2_451_545), "4714-11-24 BC");
        assert_eq!(date(-1), "1999-12-31");
        assert_eq!(date(2_145_031_948), "5874897-12-31");
        assert_eq!(date(i32::MIN.into()), "-infinity");
    }

    #[test]
    fn a_fraction_of_a_second_has_no_trailing_zeros() {
        let timestamp = |micros| written(|json| write_timestamp(micros, true, json));
        assert_eq!(timestamp(0), "2000-01-01T00:00:00+00:00");
        assert_eq!(timestamp(-990_000), "1999-12-31T23:59:59.01+00:00");
        assert_eq!(timestamp(9_223_371_331_199_999_999), "294276-12-31T23:59:59.999999+00:00");
        assert_eq!(timestamp(i64::MAX), "infinity");
    }
}
