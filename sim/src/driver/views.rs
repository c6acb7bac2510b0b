//! The names that a runtime's user has given to parts of the driver's allocations. Statements use them as views.

use std::collections::BTreeMap;
use std::ops::Range;

use super::witness::Witness;
use crate::program::{Name, Region, Statement};

struct View {
    end: u64,
    is_whole: bool,
    text: tidelock::Name,
    /// What it has been declared as, from its first use on.
    declared: Option<Name>,
}

/// By allocation and first byte.
#[derive(Default)]
pub(crate) struct Views(BTreeMap<(Name, u64), View>);

impl Witness {
    /// Names some bytes of an allocation of `len`, or takes their name away.
    pub fn name_bytes(&mut self, memory: Name, len: u64, bytes: Range<u64>, text: Option<tidelock::Name>) {
        if let Some(View { declared: Some(name), .. }) = self.views.0.remove(&(memory, bytes.start)) {
            self.names.release(name);
        }
        let view = |text| View { end: bytes.end, is_whole: bytes == (0..len), text, declared: None };
        self.views.0.extend(text.map(|text| ((memory, bytes.start), view(text))));
    }

    pub(super) fn use_views(&mut self, statement: &mut Statement) {
        match statement {
            _ if self.views.0.is_empty() => {}
            Statement::Launch { accesses, .. } => {
                accesses.iter_mut().for_each(|(_, region)| self.use_view(region))
            }
            Statement::Copy { from, to, .. } => {
                [from, to].into_iter().for_each(|region| self.use_view(region))
            }
            Statement::Fill { region, .. } => self.use_view(region),
            _ => {}
        }
    }

    fn use_view(&mut self, region: &mut Region) {
        let (memory, part) = (region.name(), region.bytes());
        let first = part.as_ref().map_or(0, |part| part.start);
        let Some((&(_, start), view)) = self.views.0.range((memory, 0)..=(memory, first)).next_back() else {
            return;
        };
        let (end, text) = (view.end, view.text.clone());
        let Some(part) = part.filter(|part| part.end <= end).or(view.is_whole.then_some(0..end)) else {
            return;
        };
        let name = view.declared.unwrap_or_else(|| {
            let name = self.name(&text, "buffer");
            self.views.0.entry((memory, start)).and_modify(|view| view.declared = Some(name));
            self.say(Statement::View { name, region: Region::part(memory, start..end) });
            name
        });
        *region = if part == (start..end) {
            Region::whole(name)
        } else {
            Region::part(name, part.start - start..part.end - start)
        };
    }
}
