//! Instructions in which the lanes of a warp see each other's values. The last input says which lanes take part.

use super::{Form, integer};
use crate::code::{Exchange, WARP, lanes_in, mask_of};

/// How many inputs it has apart from the last, and the function.
pub(crate) fn decode(form: &Form<'_>) -> Option<(usize, Exchange)> {
    Some(match form.name {
        "shfl" => (3, shuffle(form)?),
        "activemask" => (0, present()),
        "vote" => {
            let verdict: fn(u32, u32) -> u32 =
                match form.any(&["all", "any", "ballot"]).or(form.any(&["uni"]))? {
                    "all" => |votes, voters| (votes == voters).into(),
                    "any" => |votes, _| (votes != 0).into(),
                    "uni" => |votes, voters| (votes == 0 || votes == voters).into(),
                    _ => |votes, _| votes,
                };
            let vote: Exchange = Box::new(move |inputs, present, out| {
                let votes = mask_of(inputs[0]);
                out[0] = inputs[1]
                    .map(|members| members as u32 & present)
                    .map(|voters| verdict(votes & voters, voters).into());
            });
            (1, vote)
        }
        "match" => {
            let (mask, needs_all) = (form.only()?.mask(), form.any(&["any", "all"])? == "all");
            let find: Exchange = Box::new(move |inputs, present, out| {
                for lane in lanes_in(present) {
                    let members = inputs[1][lane] as u32 & present;
                    let equal =
                        lanes_in(members).filter(|&other| (inputs[0][other] ^ inputs[0][lane]) & mask == 0);
                    let equal = equal.fold(0, |all, other| all | 1 << other);
                    out[0][lane] = if needs_all && equal != members { 0 } else { equal.into() };
                    out[1][lane] = (equal == members).into();
                }
            });
            (1, find)
        }
        "redux" => {
            let kind = form.only().filter(|kind| kind.format.is_none())?;
            let combine = integer::binary(form.any(&["add", "min", "max", "and", "or", "xor"])?, kind)?;
            let reduce: Exchange = Box::new(move |inputs, present, out| {
                out[0] = inputs[1].map(|members| {
                    let values = lanes_in(members as u32 & present).map(|lane| inputs[0][lane]);
                    values.reduce(|all, value| combine(all, value, 0)).unwrap_or(0)
                });
            });
            (1, reduce)
        }
        _ => return None,
    })
}

pub(crate) fn present() -> Exchange {
    Box::new(|_, present, out| out[0].fill(present.into()))
}

fn shuffle(form: &Form<'_>) -> Option<Exchange> {
    let mode = form.any(&["up", "down", "bfly", "idx"])?.as_bytes()[0];
    Some(Box::new(move |inputs, _, out| {
        for lane in 0..WARP {
            let (own, by, control) =
                (lane as i64, inputs[1][lane].cast_signed() & 31, inputs[2][lane].cast_signed());
            let segment = control >> 8 & 31;
            let bound = own & segment | control & 31 & !segment;
            let source = match mode {
                b'u' => own - by,
                b'd' => own + by,
                b'b' => own ^ by,
                _ => own & segment | by & !segment,
            };
            let is_inside = if mode == b'u' { source >= bound } else { source <= bound };
            out[0][lane] = inputs[0][if is_inside { source as usize } else { lane }];
            out[1][lane] = is_inside.into();
        }
    }))
}
