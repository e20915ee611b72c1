//! A database as an origin: it runs a route's query, and makes an ordinary response of the rows.
//!
//! [`SqlOrigin`] turns a request's target into a bound query. [`Database`] runs that on PostgreSQL or on MySQL.

mod bound_query;
mod database;
mod fault;
mod listen;
mod mysql;
mod mysql_json;
mod postgres;
mod postgres_errors;
mod postgres_inspection;
mod postgres_json;
mod postgres_params;
mod postgres_time;
mod postgres_tls;
mod postgres_transaction;
mod rows;
mod sql_origin;
mod timeouts;

pub use database::Database;
pub use sql_origin::SqlOrigin;
