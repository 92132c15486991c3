//! End-to-end tests in which pods really run. They need root: see `make test-containers`.

mod plain_pods;
mod site;
