package ptxsim

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkInstructions reports the time of an instruction in one warp.
func BenchmarkInstructions(b *testing.B) {
	const copies, iterations, warps = 16, 64, 4
	for _, code := range []string{
		"add.s32 %r4, %r0, %r1",
		"fma.rn.f32 %r4, %r0, %r1, %r2",
		"@%first add.s32 %r4, %r0, %r1",
		"setp.lt.s32 %p0, %r0, %r1",
		"selp.b32 %r4, %r0, %r1, %first",
		"mad.wide.s32 %rd1, %r0, 4, %in",
		"ex2.approx.ftz.f32 %r4, 0.3",
		"cvt.rn.f16.f32 %h0, 0.3",
		"prmt.b32 %r4, %r0, %r1, 0x7632",
		"shfl.sync.bfly.b32 %r4, %r0, 1, 31, -1",
		"ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%rd0]",
		"st.global.v4.b32 [%rd0], {%r0, %r1, %r2, %r3}",
		"ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r8]",
		"st.shared.v4.b32 [%r8], {%r0, %r1, %r2, %r3}",
		"cp.async.cg.shared.global [%r8], [%rd0], 16; cp.async.wait_all",
		"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r8]",
		"mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 " + regs(10, 8) + ", {%r0, %r1}, {%r2, %r3}, " + regs(10, 8),
		"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 " + regs(10, 4) + ", " + regs(0, 4) + ", {%r0, %r1}, " + regs(10, 4),
		"wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 " + regs(10, 64) + ", %rd2, %rd2, 1, 1, 1, 0, 0",
	} {
		name, _, _ := strings.Cut(code, " ")
		b.Run(name, func(b *testing.B) {
			launch := program{threads: warps * warpSize, outWords: 4 * warps * warpSize, body: `
				mov.b32 %r0, 0; mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.u32 %r9, 0;
				mad.lo.u32 %r8, %t, 16, %s; mad.wide.u32 %rd0, %t, 16, %out; mov.b64 %rd2, 0x4000004000010040;
				wgmma.fence.sync.aligned;
			top:` + strings.Repeat(code+";\n", copies) + `
				add.u32 %r9, %r9, 1; setp.lt.u32 %p1, %r9, ` + strconv.Itoa(iterations) + `;
				@%p1 bra top;`}.load(b)
			for b.Loop() {
				_, err := launch()
				require.NoError(b, err)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*copies*iterations*warps), "ns/op")
		})
	}
}
