//! Runs `berth simulate` as a user does, on small files.

mod aliases;
mod bad_input;
mod command;
mod faults;
mod listings;
mod logs;
mod output;
mod pipelines;
mod repeatable;
mod work;
mod workers;
mod workflows;
