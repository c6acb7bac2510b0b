//! Orders GPU work: inserts the waits that are needed and frees memory safely.
