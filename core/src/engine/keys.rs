//! The keys by which the parts of the engine refer to each other's objects.

use slotmap::{Key, KeyData};

use crate::backend::Region;

slotmap::new_key_type! {
    pub(crate) struct PoolKey;
    pub(crate) struct ResidentKey;
    pub(crate) struct TimelineKey;
    pub(crate) struct ObjectKey;
    pub(crate) struct TransferKey;
}

impl ResidentKey {
    /// The region that stands in accesses for its copy on the device, wherever that will be.
    pub fn proxy(self, bytes: usize) -> Region {
        Region::not_fetched(self.data().as_ffi(), bytes)
    }

    pub fn of(proxy: Region) -> Option<Self> {
        proxy.resident().map(|bits| KeyData::from_ffi(bits).into())
    }
}
