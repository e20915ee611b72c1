//! PostgreSQL's binary values as JSON, spelt as its own `row_to_json` spells them in UTC.
//!
//! That function doubles the server's time for a long result. So the common types are written here,
//! while the server is still sending, and only a result with another type is left to it.

use std::io::Write;

use tokio_postgres::types::{FromSql, Kind, Type};
use tokio_postgres::{Column, Row};

use crate::body::BoxError;

/// PostgreSQL numbers what users create from here on. Lower ids belong to what is built in.
const FIRST_USER_OID: u32 = 16_384;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// How the server sends the rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Column by column, to be written as JSON here.
    Columns,
    /// Each row as one JSON object, which works for columns of any type.
    Json,
}

#[derive(Clone, Copy, PartialEq)]
enum Scalar {
    Bool,
    Int,
    Float,
    Numeric,
    Text,
    Json,
    Jsonb,
    Uuid,
    Date,
    Timestamp { zoned: bool },
}

struct Field {
    /// The name as JSON, with the comma before it and the colon after it.
    key: String,
    scalar: Scalar,
    array: bool,
}

pub struct Columns(Vec<Field>);

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Raw(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Columns {
    /// The ids of the types that are written here. All are built in, so the driver knows them without asking.
    pub fn type_ids() -> impl Iterator<Item = u32> {
        (0..FIRST_USER_OID).filter(|oid| Type::from_oid(*oid).is_some_and(|kind| Scalar::within(&kind).is_some()))
    }

    /// `None` if a column's type is not one of those written here.
    pub fn new(columns: &[Column]) -> Option<Columns> {
        let field = |(index, column): (usize, &Column)| {
            let (scalar, array) = Scalar::within(column.type_())?;
            let key = format!("{}{}:", if index > 0 { "," } else { "" }, serde_json::Value::from(column.name()));
            Some(Field { key, scalar, array })
        };
        columns.iter().enumerate().map(field).collect::<Option<_>>().map(Columns)
    }

    /// `None` if a value is malformed.
    pub fn write(&self, row: &Row, json: &mut Vec<u8>) -> Option<()> {
        json.push(b'{');
        for (index, field) in self.0.iter().enumerate() {
            json.extend_from_slice(field.key.as_bytes());
            match row.try_get(index).ok()? {
                None => json.extend_from_slice(b"null"),
                Some(Raw(value)) if field.array => field.scalar.write_array(value, json)?,
                Some(Raw(value)) => field.scalar.write(value, json)?,
            }
        }
        json.push(b'}');
        Some(())
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn int(value: &[u8]) -> Option<i64> {
    let (first, rest) = value.split_first().filter(|_| value.len() <= 8)?;
    Some(rest.iter().fold(i64::from(*first as i8), |number, byte| number << 8 | i64::from(*byte)))
}

/// With zeros in front, up to `width` digits.
fn padded(json: &mut Vec<u8>, number: i64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    json.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    json.extend_from_slice(digits.as_bytes());
}

impl Scalar {
    /// The scalar that a column holds, and whether it holds an array of them.
    fn within(kind: &Type) -> Option<(Scalar, bool)> {
        match kind.kind() {
            Kind::Array(element) => Some((Scalar::of(element)?, true)),
            _ => Some((Scalar::of(kind)?, false)),
        }
    }

    fn of(kind: &Type) -> Option<Scalar> {
        Some(match *kind {
            Type::BOOL => Scalar::Bool,
            Type::INT2 | Type::INT4 | Type::INT8 => Scalar::Int,
            Type::FLOAT4 | Type::FLOAT8 => Scalar::Float,
            Type::NUMERIC => Scalar::Numeric,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Scalar::Text,
            Type::JSON => Scalar::Json,
            Type::JSONB => Scalar::Jsonb,
            Type::UUID => Scalar::Uuid,
            Type::DATE => Scalar::Date,
            Type::TIMESTAMP => Scalar::Timestamp { zoned: false },
            Type::TIMESTAMPTZ => Scalar::Timestamp { zoned: true },
            _ => return None,
        })
    }

    fn write(self, value: &[u8], json: &mut Vec<u8>) -> Option<()> {
        match self {
            Scalar::Bool => json.extend_from_slice(if value == [0] { b"false" } else { b"true" }),
            Scalar::Int => padded(json, int(value)?, 0),
            Scalar::Float => match value.try_into() {
                Ok(single) => float(f32::from_be_bytes(single), json)?,
                Err(_) => float(f64::from_be_bytes(value.try_into().ok()?), json)?,
            },
            Scalar::Numeric => numeric(value, json)?,
            Scalar::Text => serde_json::to_writer(json, str::from_utf8(value).ok()?).ok()?,
            Scalar::Json => json.extend_from_slice(value),
            Scalar::Jsonb => json.extend_from_slice(value.strip_prefix(&[1])?),
            Scalar::Uuid => write!(json, "\"{}\"", uuid::Uuid::from_slice(value).ok()?).ok()?,
            Scalar::Date | Scalar::Timestamp { .. } => self.write_time(value, json)?,
        }
        Some(())
    }

    /// The count of dimensions, a flag and a type; a length and a first index for each dimension; then the elements.
    fn write_array(self, mut value: &[u8], json: &mut Vec<u8>) -> Option<()> {
        let count = int(&take::<12>(&mut value)?[..4]).filter(|count| (0..=16).contains(count))?;
        let dimensions = value.split_off(..8 * count as usize)?;
        if count == 0 {
            json.extend_from_slice(b"[]");
            return Some(());
        }
        self.write_elements(dimensions, &mut value, json)
    }

    fn write_elements(self, mut dimensions: &[u8], rest: &mut &[u8], json: &mut Vec<u8>) -> Option<()> {
        let Some(dimension) = take::<8>(&mut dimensions) else {
            return match usize::try_from(i32::from_be_bytes(take(rest)?)) {
                Ok(length) => self.write(rest.split_off(..length)?, json),
                Err(_) => json.write_all(b"null").ok(),
            };
        };
        json.push(b'[');
        for index in 0..int(&dimension[..4]).filter(|length| *length > 0)? {
            json.extend((index > 0).then_some(b','));
            self.write_elements(dimensions, rest, json)?;
        }
        json.push(b']');
        Some(())
    }

    /// Days or microseconds since the year 2000 began. The least and the greatest number are the infinities.
    fn write_time(self, value: &[u8], json: &mut Vec<u8>) -> Option<()> {
        let count = int(value)?;
        let greatest = if self == Scalar::Date { i32::MAX.into() } else { i64::MAX };
        if count >= greatest || count < -greatest {
            return json.write_all(if count > 0 { b"\"infinity\"" } else { b"\"-infinity\"" }).ok();
        }
        let (year, month, day) = civil(if self == Scalar::Date { count } else { count.div_euclid(MICROS_PER_DAY) });
        json.push(b'"');
        padded(json, if year > 0 { year } else { 1 - year }, 4);
        let two_digits = |json: &mut Vec<u8>, before: u8, number: i64| {
            json.extend_from_slice(&[before, b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]);
        };
        two_digits(json, b'-', month);
        two_digits(json, b'-', day);
        if let Scalar::Timestamp { zoned } = self {
            let (seconds, micros) = (count.rem_euclid(MICROS_PER_DAY) / 1_000_000, count.rem_euclid(1_000_000));
            two_digits(json, b'T', seconds / 3600);
            two_digits(json, b':', seconds / 60 % 60);
            two_digits(json, b':', seconds % 60);
            if micros > 0 {
                json.push(b'.');
                padded(json, micros, 6);
                while json.pop_if(|digit| *digit == b'0').is_some() {}
            }
            json.extend_from_slice(if zoned { b"+00:00" } else { b"" });
        }
        json.write_all(if year > 0 { b"\"" } else { b" BC\"" }).ok()
    }
}

/// The Gregorian date of a day counted from 2000-01-01. Years are cut at March, which puts each leap day last.
fn civil(days: i64) -> (i64, i64, i64) {
    let since_march = days - 60;
    let (mut year, mut day) = (2000 + 400 * since_march.div_euclid(146_097), since_march.rem_euclid(146_097));
    for (years, length, most) in [(100, 36_524, 3), (4, 1_461, 24), (1, 365, 3)] {
        let spans = (day / length).min(most);
        (year, day) = (year + spans * years, day - spans * length);
    }
    // From March on, every five months have 153 days.
    let month = (5 * day + 2) / 153;
    (year + i64::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

/// The shortest digits that read back as the same number. JSON has no NaN or infinity, so those are strings.
fn float<T: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(number: T, json: &mut Vec<u8>) -> Option<()> {
    match number.into() {
        f64::INFINITY => json.write_all(b"\"Infinity\""),
        f64::NEG_INFINITY => json.write_all(b"\"-Infinity\""),
        wide if wide.is_nan() => json.write_all(b"\"NaN\""),
        wide if wide == 0.0 || (1e-4..1e15).contains(&wide.abs()) => write!(json, "{number}"),
        _ => write!(json, "{number:e}"),
    }
    .ok()
}

/// A count, the power of the first digit, a sign and the decimal places to show; then digits in base 10,000.
fn numeric(mut value: &[u8], json: &mut Vec<u8>) -> Option<()> {
    let head = take::<8>(&mut value)?;
    let (weight, places) = (int(&head[2..4])?, usize::from(u16::from_be_bytes([head[6], head[7]])));
    match head[4] {
        0x00 => {}
        0x40 => json.push(b'-'),
        0xd0 => return float(f64::INFINITY, json),
        0xf0 => return float(f64::NEG_INFINITY, json),
        _ => return float(f64::NAN, json),
    }
    let digit = |power: i64| {
        let at = 2 * usize::try_from(weight - power).ok()?;
        int(value.get(at..at + 2)?)
    };
    for power in (0..=weight.max(0)).rev() {
        padded(json, digit(power).unwrap_or(0), if power < weight { 4 } else { 1 });
    }
    json.extend((places > 0).then_some(b'.'));
    let end = json.len() + places;
    for power in 1..=places.div_ceil(4) as i64 {
        padded(json, digit(-power).unwrap_or(0), 4);
    }
    json.truncate(end);
    Some(())
}
