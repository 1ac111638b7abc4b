package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// borrowCopies lets a skinny matmul read the copy of its operand that a large matmul nearby makes
// anyway, instead of computing it again. LoRA on experts thus shares the gathered tokens.
func (p *planner) borrowCopies() {
	copies, position := map[*node][]*node{}, map[*node]int{}
	for _, n := range p.nodes {
		if n.operand && !n.in[0].stored {
			copies[n.in[0]], position[n] = append(copies[n.in[0]], n), n.id
		}
	}
	p.rewrite(func(n *node) {
		for i := 0; n.op == ir.OpMatMul && i < len(n.operands()); i++ {
			made := copies[underViews(n.in[i])]
			near := slices.IndexFunc(made, func(c *node) bool { return inOneLayer(position[c], n.id) })
			if near < 0 || reuse(n, i) > maxOperandReuse {
				continue
			}
			if c := made[near]; position[c] > n.id { // it is needed earlier now
				made[near] = p.push(*c)
				position[made[near]] = n.id
				c.replaceWith(made[near])
				c.stored, c.unfusable, c.operand = false, false, false
			}
			n.in[i] = p.viewsOf(n.in[i], made[near])
		}
	})
}
