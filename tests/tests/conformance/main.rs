//! One suite for every backend. `docs/conformance.md` says where its scenarios come from.

mod awkward;
mod basics;
mod callbacks;
mod chipstar;
mod devices;
mod failure;
mod futures;
mod graphs;
mod hazards;
mod helpers;
mod host_buffers;
mod iree_allocation;
mod iree_host_calls;
mod iree_submissions;
mod iree_timelines;
mod lifetimes;
mod loans;
mod misuse;
mod pools;
mod residency;
mod rmm;
mod several_pools;
mod snapshots;
mod steps;
mod streams;
mod stuck;
mod support;
mod table;
mod teardown;
mod timelines;
mod traces;
mod transfers;
mod xla;

fn main() -> std::process::ExitCode {
    let groups = [
        awkward::scenarios,
        basics::scenarios,
        callbacks::scenarios,
        chipstar::scenarios,
        devices::scenarios,
        failure::scenarios,
        futures::scenarios,
        graphs::scenarios,
        hazards::scenarios,
        helpers::scenarios,
        host_buffers::scenarios,
        iree_allocation::scenarios,
        iree_host_calls::scenarios,
        iree_submissions::scenarios,
        iree_timelines::scenarios,
        lifetimes::scenarios,
        loans::scenarios,
        misuse::scenarios,
        pools::scenarios,
        residency::scenarios,
        rmm::scenarios,
        several_pools::scenarios,
        snapshots::scenarios,
        steps::scenarios,
        streams::scenarios,
        stuck::scenarios,
        table::scenarios,
        teardown::scenarios,
        timelines::scenarios,
        traces::scenarios,
        transfers::scenarios,
        xla::scenarios,
    ];
    tidelock_tests::run(groups.into_iter().flat_map(|scenarios| scenarios()))
}
