//! Every opcode of PTX ISA 9.0, to tell a misspelling from an instruction that is only not implemented.

use crate::{Error, Module, Statement};

const OPCODES: &str = "abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx call \
    clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit fence fma fns getctarank \
    griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max mbarrier membar min mma mov movmatrix mul \
    mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp \
    shf shfl shl shr sin slct sqrt st stackrestore stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp \
    tex tld4 trap txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset \
    vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

impl Module {
    /// Refuses an instruction that no driver has. It reads every body.
    pub fn check_opcodes(&self) -> Result<(), Error> {
        let opcodes: Vec<_> = OPCODES.split(' ').collect();
        let functions = self.kernels.iter().map(|kernel| &kernel.function).chain(&self.functions);
        // What follows a statement that cannot be read may be the rest of it.
        for (line, statement) in functions.flat_map(|function| function.statements().map_while(Result::ok)) {
            if let Statement::Instruction(instruction) = statement
                && opcodes.binary_search(&instruction.parts[0]).is_err()
            {
                return Err(Error::new(
                    line,
                    format!("there is no instruction `{:.80}`", instruction.parts[0]),
                ));
            }
        }
        Ok(())
    }
}

#[test]
fn the_opcodes_can_be_searched() {
    assert!(OPCODES.split(' ').is_sorted());
}
