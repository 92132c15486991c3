//! End-to-end tests in which pods really run. They need root: see `make test-containers`.

mod causes;
mod chart;
mod guard;
mod inputs;
mod logs;
mod pipelines;
mod plain_pods;
mod rendezvous;
mod results;
mod sidecars;
mod site;
mod training;
mod workers;
