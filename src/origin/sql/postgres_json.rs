//! PostgreSQL's binary values as JSON, spelt as its own `row_to_json` spells them in UTC.
//!
//! That function doubles the server's time for a long result. So the common types are written here,
//! while the server is still sending, and only a result with another type is left to it.

use std::io::{self, Write};

use tokio_postgres::types::{FromSql, Kind, Type};
use tokio_postgres::{Column, Row};

use super::postgres_time;
use crate::body::BoxError;

/// PostgreSQL numbers what users create from here on. Lower ids belong to what is built in.
const FIRST_USER_OID: u32 = 16_384;

/// The server sent bytes that are not a value of the column's type.
pub struct BadEncoding;

/// Writing to a `Vec` cannot fail. This only lets `?` be used with the functions that take any writer.
impl From<io::Error> for BadEncoding {
    fn from(_: io::Error) -> BadEncoding {
        BadEncoding
    }
}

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

struct PostgresColumn {
    /// The name as JSON, with the comma before it and the colon after it.
    key: String,
    scalar: Scalar,
    array: bool,
}

pub struct PostgresRowWriter(Vec<PostgresColumn>);

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Raw(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl PostgresRowWriter {
    /// The ids of the types that are written here. All are built in, so the driver knows them without asking.
    pub fn type_ids() -> impl Iterator<Item = u32> {
        (0..FIRST_USER_OID).filter(|oid| Type::from_oid(*oid).is_some_and(|kind| Scalar::within(&kind).is_some()))
    }

    /// `None` if a column's type is not one of those written here.
    pub fn new(columns: &[Column]) -> Option<PostgresRowWriter> {
        let field = |(index, column): (usize, &Column)| {
            let (scalar, array) = Scalar::within(column.type_())?;
            let key = format!("{}{}:", if index > 0 { "," } else { "" }, serde_json::Value::from(column.name()));
            Some(PostgresColumn { key, scalar, array })
        };
        columns.iter().enumerate().map(field).collect::<Option<_>>().map(PostgresRowWriter)
    }

    pub fn write(&self, row: &Row, json: &mut Vec<u8>) -> Result<(), BadEncoding> {
        json.push(b'{');
        for (index, field) in self.0.iter().enumerate() {
            json.extend_from_slice(field.key.as_bytes());
            match row.try_get(index).or(Err(BadEncoding))? {
                None => json.extend_from_slice(b"null"),
                Some(Raw(value)) if field.array => field.scalar.write_array(value, json)?,
                Some(Raw(value)) => field.scalar.write(value, json)?,
            }
        }
        json.push(b'}');
        Ok(())
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], BadEncoding> {
    rest.split_off(..N).and_then(|taken| taken.try_into().ok()).ok_or(BadEncoding)
}

/// A signed big-endian integer of one to eight bytes.
fn int(value: &[u8]) -> Result<i64, BadEncoding> {
    let (first, rest) = value.split_first().filter(|_| value.len() <= 8).ok_or(BadEncoding)?;
    Ok(rest.iter().fold(i64::from(*first as i8), |number, byte| number << 8 | i64::from(*byte)))
}

/// Writes a number with zeros in front, up to `width` digits.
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

    fn write(self, value: &[u8], json: &mut Vec<u8>) -> Result<(), BadEncoding> {
        match self {
            Scalar::Bool => json.extend_from_slice(if value == [0] { b"false" } else { b"true" }),
            Scalar::Int => padded(json, int(value)?, 0),
            Scalar::Float => match value.try_into() {
                Ok(single) => float(f32::from_be_bytes(single), json)?,
                Err(_) => float(f64::from_be_bytes(value.try_into().or(Err(BadEncoding))?), json)?,
            },
            Scalar::Numeric => numeric(value, json)?,
            Scalar::Text => {
                serde_json::to_writer(json, str::from_utf8(value).or(Err(BadEncoding))?).or(Err(BadEncoding))?
            }
            Scalar::Json => json.extend_from_slice(value),
            Scalar::Jsonb => json.extend_from_slice(value.strip_prefix(&[1]).ok_or(BadEncoding)?),
            Scalar::Uuid => write!(json, "\"{}\"", uuid::Uuid::from_slice(value).or(Err(BadEncoding))?)?,
            Scalar::Date => postgres_time::write_date(int(value)?, json)?,
            Scalar::Timestamp { zoned } => postgres_time::write_timestamp(int(value)?, zoned, json)?,
        }
        Ok(())
    }

    /// An array begins with the number of its dimensions, a flag and a type. Then come a length and a first index for
    /// each dimension, and then the elements.
    fn write_array(self, mut value: &[u8], json: &mut Vec<u8>) -> Result<(), BadEncoding> {
        let count = int(&take::<12>(&mut value)?[..4])?;
        if !(0..=16).contains(&count) {
            return Err(BadEncoding);
        }
        let dimensions = value.split_off(..8 * count as usize).ok_or(BadEncoding)?;
        if count == 0 {
            json.extend_from_slice(b"[]");
            return Ok(());
        }
        self.write_elements(dimensions, &mut value, json)
    }

    fn write_elements(self, mut dimensions: &[u8], rest: &mut &[u8], json: &mut Vec<u8>) -> Result<(), BadEncoding> {
        let Ok(dimension) = take::<8>(&mut dimensions) else {
            return match usize::try_from(i32::from_be_bytes(take(rest)?)) {
                Ok(length) => self.write(rest.split_off(..length).ok_or(BadEncoding)?, json),
                Err(_) => Ok(json.write_all(b"null")?),
            };
        };
        let length @ 1.. = int(&dimension[..4])? else { return Err(BadEncoding) };
        json.push(b'[');
        for index in 0..length {
            json.extend((index > 0).then_some(b','));
            self.write_elements(dimensions, rest, json)?;
        }
        json.push(b']');
        Ok(())
    }
}

/// The shortest digits that read back as the same number. JSON has no NaN or infinity, so those are strings.
fn float<T: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(
    number: T,
    json: &mut Vec<u8>,
) -> io::Result<()> {
    match number.into() {
        f64::INFINITY => json.write_all(b"\"Infinity\""),
        f64::NEG_INFINITY => json.write_all(b"\"-Infinity\""),
        wide if wide.is_nan() => json.write_all(b"\"NaN\""),
        wide if wide == 0.0 || (1e-4..1e15).contains(&wide.abs()) => write!(json, "{number}"),
        _ => write!(json, "{number:e}"),
    }
}

/// A numeric begins with the number of its digits, the power of the first digit, a sign, and the number of decimal
/// places to show. Then come the digits, in base 10,000.
fn numeric(mut value: &[u8], json: &mut Vec<u8>) -> Result<(), BadEncoding> {
    let head = take::<8>(&mut value)?;
    let (weight, places) = (int(&head[2..4])?, usize::from(u16::from_be_bytes([head[6], head[7]])));
    match head[4] {
        0x00 => {}
        0x40 => json.push(b'-'),
        0xd0 => return Ok(float(f64::INFINITY, json)?),
        0xf0 => return Ok(float(f64::NEG_INFINITY, json)?),
        _ => return Ok(float(f64::NAN, json)?),
    }
    let digit = |power: i64| {
        let at = 2 * usize::try_from(weight - power).ok()?;
        int(value.get(at..at + 2)?).ok()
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
    Ok(())
}
