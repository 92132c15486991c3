//! Berth is a Kubernetes operator and scheduler for batch and ML work.
//!
//! [`api`] is the library's only public surface. The hidden modules exist for Berth's own binary,
//! tests and benchmarks, and may change in any release.

pub mod api;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod control;
mod dag;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod extender;
#[doc(hidden)]
pub mod inspect;
mod kubernetes;
#[doc(hidden)]
pub mod sim;
mod text;
mod tls;
#[doc(hidden)]
pub mod translate;
mod ui;
#[doc(hidden)]
pub mod worker;
