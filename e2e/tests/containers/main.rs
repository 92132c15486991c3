//! End-to-end tests in which pods really run. They need root: see `make test-containers`.

mod causes;
mod chart;
mod guard;
mod logs;
mod plain_pods;
mod results;
mod site;
mod training;
