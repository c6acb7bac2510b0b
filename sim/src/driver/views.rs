//! The names that a runtime's user has given to parts of the driver's allocations. Statements use them as views.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::program::{Name, Names, Region, Statement};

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

impl Views {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Names some bytes of an allocation of `len`, or takes their name away.
    pub fn name(
        &mut self,
        names: &mut Names,
        memory: Name,
        len: u64,
        bytes: Range<u64>,
        text: Option<tidelock::Name>,
    ) {
        if let Some(View { declared: Some(name), .. }) = self.0.remove(&(memory, bytes.start)) {
            names.release(name);
        }
        let view = |text| View { end: bytes.end, is_whole: bytes == (0..len), text, declared: None };
        self.0.extend(text.map(|text| ((memory, bytes.start), view(text))));
    }

    /// The name of the part that holds a byte of an allocation.
    pub fn text(&self, memory: Name, byte: u64) -> Option<&tidelock::Name> {
        let (_, view) = self.0.range((memory, 0)..=(memory, byte)).next_back()?;
        (byte < view.end).then_some(&view.text)
    }

    /// Puts views into a statement. `declare` is given the text and the bytes of each that is used for the first time.
    pub fn apply(&mut self, statement: &mut Statement, mut declare: impl FnMut(&str, Region) -> Name) {
        let mut apply = |region| self.apply_to(region, &mut declare);
        match statement {
            Statement::Launch { accesses, .. } => accesses.iter_mut().for_each(|(_, region)| apply(region)),
            Statement::Copy { from, to, .. } => [from, to].into_iter().for_each(apply),
            Statement::Fill { region, .. } => apply(region),
            _ => {}
        }
    }

    fn apply_to(&mut self, region: &mut Region, declare: &mut impl FnMut(&str, Region) -> Name) {
        let (memory, part) = (region.name(), region.bytes());
        let first = part.as_ref().map_or(0, |part| part.start);
        let Some((&(_, start), view)) = self.0.range_mut((memory, 0)..=(memory, first)).next_back() else {
            return;
        };
        let end = view.end;
        let Some(part) = part.filter(|part| part.end <= end).or(view.is_whole.then_some(0..end)) else {
            return;
        };
        let name =
            *view.declared.get_or_insert_with(|| declare(&view.text, Region::part(memory, start..end)));
        *region = if part == (start..end) {
            Region::whole(name)
        } else {
            Region::part(name, part.start - start..part.end - start)
        };
    }
}
