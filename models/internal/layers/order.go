package layers

import "slices"

// IgnoresLayout reports whether, in rows of up to so many tokens, a token reaches the others only through
// its position and the interval of keys that it sees. Then tokens may lie in any order in a batch. That is
// not so with a recurrent state, a sliding window that leaves keys out, or RoPE that goes by a row's length.
func (d *Decoder) IgnoresLayout(longest int) bool {
	return !slices.ContainsFunc(d.States, func(s *State) bool { return !s.PerToken || s.Window != 0 && s.Window < longest }) &&
		!slices.ContainsFunc(d.attention, func(a Attention) bool {
			return a.Indexer != nil || a.Window != 0 && a.Window < longest || a.RoPE != nil && (a.RoPE.Type == "longrope" || a.RoPE.Type == "dynamic")
		})
}
