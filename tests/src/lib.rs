//! Conformance suite, property tests, loom models and benchmarks.
