package tile

import "github.com/heddle-ml/heddle/ptx"

// Item is Block(0) for a kernel whose grid can be split into several launches, which keeps
// each below a display's watchdog. It may be called once.
func (k *Kernel) Item() ptx.Reg {
	first := k.Int(0)
	k.launch.firstItem = len(k.launch.Args)
	return k.Block(0).Add(first)
}

// Parts returns up to n launches that in turn do the work of l. They share its
// scratch and counters, which only the last leaves zero.
func (l *Launch) Parts(n int) []*Launch {
	if l.firstItem == 0 || n <= 1 {
		return []*Launch{l}
	}
	var parts []*Launch
	for first, each := 0, (l.Grid[0]+n-1)/n; first < l.Grid[0]; first += each {
		part := l.withArg(l.firstItem-1, int64(first))
		part.Grid[0] = min(each, l.Grid[0]-first)
		parts = append(parts, part)
	}
	return parts
}
