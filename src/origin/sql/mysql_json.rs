//! MySQL's rows as JSON, spelt as PostgreSQL would spell them.

use std::io::{self, Write};

use mysql_async::consts::ColumnType::{self, *};
use mysql_async::{Column, Row, Value};
use serde::de::IgnoredAny;

use crate::origin::Error;

const BINARY_CHARSET: u16 = 63;

struct MySqlColumn {
    name: String,
    /// The name as JSON, with its colon.
    key: String,
    kind: ColumnType,
    binary: bool,
}

pub struct MySqlRowWriter(Vec<MySqlColumn>);

impl MySqlRowWriter {
    pub fn new(columns: &[Column], json_columns: &[String]) -> MySqlRowWriter {
        let field = |column: &Column| {
            let name = column.name_str().into_owned();
            MySqlColumn {
                key: format!("{}:", serde_json::Value::from(&*name)),
                kind: if json_columns.contains(&name) { MYSQL_TYPE_JSON } else { column.column_type() },
                binary: column.character_set() == BINARY_CHARSET,
                name,
            }
        };
        MySqlRowWriter(columns.iter().map(field).collect())
    }

    pub fn write(&self, row: &Row, json: &mut Vec<u8>) -> Result<(), Error> {
        json.push(b'{');
        for (index, field) in self.0.iter().enumerate() {
            json.extend((index > 0).then_some(b','));
            json.extend_from_slice(field.key.as_bytes());
            let written = field.write(row.as_ref(index).unwrap_or(&Value::NULL), json);
            written
                .map_err(|error| Error::Broken(format!("the column {} cannot be sent as JSON: {error}", field.name)))?;
        }
        json.push(b'}');
        Ok(())
    }
}

fn fraction(micros: u32) -> String {
    format!(".{micros:06}").trim_end_matches('0').trim_end_matches('.').into()
}

impl MySqlColumn {
    fn write(&self, value: &Value, json: &mut Vec<u8>) -> io::Result<()> {
        match *value {
            Value::NULL => json.write_all(b"null"),
            Value::Int(number) => Ok(serde_json::to_writer(json, &number)?),
            Value::UInt(number) => Ok(serde_json::to_writer(json, &number)?),
            Value::Float(number) => Ok(serde_json::to_writer(json, &number)?),
            Value::Double(number) => Ok(serde_json::to_writer(json, &number)?),
            // No date library can hold all of these: MySQL allows the date 0000-00-00, and times of up to 838 hours.
            Value::Date(year, month, day, hour, minute, second, micros) => {
                write!(json, "\"{year:04}-{month:02}-{day:02}")?;
                if !matches!(self.kind, MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE) {
                    write!(json, "T{hour:02}:{minute:02}:{second:02}{}", fraction(micros))?;
                }
                // The session's zone is UTC, and only a TIMESTAMP is converted to it.
                let zoned = matches!(self.kind, MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2);
                json.write_all(if zoned { b"+00:00\"" } else { b"\"" })
            }
            Value::Time(negative, days, hours, minutes, seconds, micros) => {
                let (sign, hours) = (if negative { "-" } else { "" }, u64::from(days) * 24 + u64::from(hours));
                write!(json, "\"{sign}{hours:02}:{minutes:02}:{seconds:02}{}\"", fraction(micros))
            }
            Value::Bytes(ref bytes) => self.write_bytes(bytes, json),
        }
    }

    fn write_bytes(&self, mut bytes: &[u8], json: &mut Vec<u8>) -> io::Result<()> {
        match self.kind {
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                // ZEROFILL pads with zeros, which JSON forbids.
                while let [b'0', b'0'..=b'9', ..] = bytes {
                    bytes = &bytes[1..];
                }
                json.write_all(bytes)
            }
            MYSQL_TYPE_JSON => {
                serde_json::from_str::<IgnoredAny>(str::from_utf8(bytes).map_err(io::Error::other)?)?;
                json.write_all(bytes)
            }
            MYSQL_TYPE_BIT => write!(json, "{}", bytes.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte))),
            _ if self.binary => {
                json.write_all(br#""\\x"#)?;
                bytes.iter().try_for_each(|byte| write!(json, "{byte:02x}"))?;
                json.write_all(b"\"")
            }
            _ => Ok(serde_json::to_writer(json, str::from_utf8(bytes).map_err(io::Error::other)?)?),
        }
    }
}
