package plan

// Var is a loop variable of a kernel. A variable whose extent is 1 appears in no index.
type Var uint8

// The loop variables.
const (
	Col Var = iota
	Row
	Batch
	K
	NumVars
)

// Vars is a set of loop variables.
type Vars uint8

// Has reports whether v is in the set.
func (s Vars) Has(v Var) bool { return s>>v&1 != 0 }

// An Index is a position in an array: Const plus the sum of Terms, none of which
// is negative. Views are folded into indices, so they cost no memory traffic.
// Equal indices of a kernel are one Index.
type Index struct {
	Const int
	Terms []Term
	Max   int  // no value is larger
	Uses  Vars // the variables that the value depends on

	id, pass int
}

// A Term is a multiple of a Digit.
type Term struct {
	Coef int
	*Digit
}

// A Digit is one digit of a number x in a mixed radix: (x / Div) % Mod, or x / Div if Mod is 0. The
// number x is Of if that is not nil, else Value if that is not nil, else Var. The leading digit of a
// variable has no Mod, so no index contains the variable's extent.
type Digit struct {
	Of       *Index
	Value    *Expr // an OpCheck
	Var      Var
	Div, Mod int

	limit int // x is less than this
	id    int
}

// Plain reports whether x is a loop variable.
func (d *Digit) Plain() bool { return d.Of == nil && d.Value == nil }

// Max is the largest value of the digit.
func (d *Digit) Max() int {
	if d.Mod != 0 {
		return d.Mod - 1
	}
	return (d.limit - 1) / d.Div
}

// Uses is the set of variables that the digit depends on.
func (d *Digit) Uses() Vars {
	switch {
	case d.Of != nil:
		return d.Of.Uses
	case d.Value != nil:
		return d.Value.Uses
	}
	return 1 << d.Var
}

// checks appends the OpCheck expressions, that is the gathered indices, that the digit uses.
func (d *Digit) checks(list []*Expr) []*Expr {
	if d.Value != nil {
		return append(list, d.Value)
	}
	if d.Of != nil {
		for _, t := range d.Of.Terms {
			list = t.checks(list)
		}
	}
	return list
}

// treeSize counts the digits of x, and those of each inner index as often as it occurs.
func (x *Index) treeSize() (n int) {
	for _, t := range x.Terms {
		n++
		if t.Of != nil {
			n += t.Of.treeSize()
		}
	}
	return n
}

// Eval computes x at a point. It calls value for each digit that has a Value.
func (x *Index) Eval(point *[NumVars]int, value func(*Expr) int) int {
	sum := x.Const
	for _, t := range x.Terms {
		n := point[t.Var]
		if t.Of != nil {
			n = t.Of.Eval(point, value)
		} else if t.Value != nil {
			n = value(t.Value)
		}
		if t.Div != 1 {
			n /= t.Div
		}
		if t.Mod != 0 {
			n %= t.Mod
		}
		sum += t.Coef * n
	}
	return sum
}

// A Walk describes how an index changes as one variable counts up.
type Walk struct {
	// Within each aligned run of Run values of the variable, each step adds Stride to the index. If
	// Run is 0, that holds for all values.
	Stride, Run int
	// Align divides the part of the index that is constant within a run. It is 0 if there is no such
	// part.
	Align int
}

// Vector reports whether each aligned run of n steps reads one aligned vector of n elements.
func (w Walk) Vector(n int) bool { return w.Stride == 1 && w.Run%n == 0 && w.Align%n == 0 }

// Along returns how x changes with v.
func (x *Index) Along(v Var) Walk { return x.along(v, map[*Expr]int{}) }

// Every is Along for steps of n. Its Stride is 0 unless x changes only every n steps, as the index of
// a word of n packed codes does.
func (x *Index) Every(n int, v Var) Walk {
	coarse, run, align := Index{Const: x.Const}, 0, 0
	for _, t := range x.Terms {
		switch d := *t.Digit; {
		case n == 1 || !d.Uses().Has(v):
		case d.Value != nil && d.Value.ConstantRun(v)%n == 0: // such as the number of a gathered row
			run, align = GCD(run, d.Value.ConstantRun(v)/n), GCD(align, t.Coef)
			continue
		case !d.Plain() || d.Div%n != 0:
			return Walk{Run: 1}
		default:
			d.Div /= n
			t.Digit = &d
		}
		coarse.Terms = append(coarse.Terms, t)
	}
	w := coarse.Along(v)
	return Walk{Stride: w.Stride, Run: GCD(w.Run, run), Align: GCD(w.Align, align)}
}

func (x *Index) along(v Var, known map[*Expr]int) Walk {
	w := Walk{Align: x.Const}
	for _, t := range x.Terms {
		inner := Walk{}
		switch {
		case !t.Uses().Has(v):
		case t.Of != nil:
			inner = t.Of.along(v, known)
		case t.Value != nil:
			inner.Run = t.Value.constantRun(v, known)
		default:
			inner.Stride = 1
		}
		switch {
		case inner.Stride == 0:
			w.Run, w.Align = GCD(w.Run, inner.Run), GCD(w.Align, t.Coef)
		case inner.Stride > 1:
			w.Run, w.Align = 1, GCD(w.Align, t.Coef)
		case t.Div > 1:
			w.Run, w.Align = GCD(w.Run, inner.Run, inner.Align, t.Div), GCD(w.Align, t.Coef)
		default:
			w.Stride, w.Run = w.Stride+t.Coef, GCD(w.Run, inner.Run, inner.Align, t.Mod)
		}
	}
	return w
}

// GCD returns the greatest common divisor. It ignores zeros.
func GCD(a int, others ...int) int {
	for _, b := range others {
		for b != 0 {
			a, b = b, a%b
		}
	}
	return a
}
