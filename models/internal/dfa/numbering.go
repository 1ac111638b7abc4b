package dfa

// numbering numbers states in the order in which they are met.
type numbering[S comparable] struct {
	all     []S
	numbers map[S]int
}

func (n *numbering[S]) of(state S) int {
	number, known := n.numbers[state]
	if !known {
		if n.numbers == nil {
			n.numbers = map[S]int{}
		}
		number, n.all = len(n.all), append(n.all, state)
		n.numbers[state] = number
	}
	return number
}
