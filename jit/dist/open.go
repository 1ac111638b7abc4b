package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cuda"
)

// A placement describes the device of one rank.
type placement struct {
	Host      string
	Card      string // its bus id, or "" for the CPU
	Free      int    // bytes, or 0 if unknown
	NoCard    string // why "auto" chose no card
	NoNCCL    string // why the rank cannot use it
	ChoseNCCL bool   // whether the user named the library
}

func (s placement) sharedWith(t placement) bool { return s.Host == t.Host && s.Card == t.Card }

// Open is [jit.Open] for a rank. "auto" and "cuda" assign a machine's cards to its ranks
// round-robin. Ranks on one card, or on one machine's CPU, get equal shares of its free
// memory.
//
// NCCL sums for the device if every rank has that library and a card to itself.
// It is the one that HEDDLE_NCCL names, unless that is "off"; or the loader's; or
// conda's or pip's. If one that HEDDLE_NCCL names fails to connect or to sum, that is
// an error. If one that heddle found fails, MPI sums, and [World.String] says why.
func (w *World) Open(ctx context.Context, name string, options ...jit.Options) (*jit.Device, error) {
	if w == nil {
		return jit.Open(name, options...)
	}
	if err := w.usable(ctx); err != nil {
		return nil, err
	}
	if name == "auto" || name == "cuda" {
		if cards := cuda.Cards(); cards > 1 {
			name = fmt.Sprint("cuda:", w.localRank()%cards)
		}
	}
	dev, err := jit.Open(name, options...)
	if err != nil {
		return nil, err
	}
	if err := w.connect(ctx, dev); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return dev, nil
}

// localRank counts the ranks before this one on its machine.
func (w *World) localRank() (n int) {
	for _, host := range w.hosts[:w.Rank()] {
		if host == w.hosts[w.Rank()] {
			n++
		}
	}
	return n
}

func (w *World) connect(ctx context.Context, dev *jit.Device) (err error) {
	inside := backend.AccessTo(dev)
	inside.Device.Connect(ranks{w})
	mine := placement{Host: w.hosts[w.Rank()], Free: inside.Device.Info().Free, NoCard: dev.Info().Note}
	mine.Card, err = cuda.BusID(inside.Device)
	if err != nil {
		return err
	}
	var nccl *cuda.NCCL
	if mine.Card != "" {
		nccl, err = cuda.LoadNCCL()
		if errors.Is(err, cuda.ErrNoNCCL) {
			mine.NoNCCL = err.Error()
		} else if err != nil {
			return err
		}
	}
	mine.ChoseNCCL = nccl != nil && nccl.Chosen
	placements, err := Gather(ctx, w, mine)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(placements, func(s placement) bool { return s.NoCard != "" }); i >= 0 && slices.ContainsFunc(placements, hasCard) {
		return fmt.Errorf("%s has no GPU, and the others would wait for it: %s", w.name(i), placements[i].NoCard)
	}
	if share := shareOf(placements, mine); share > 0 {
		inside.Budget.Limit = min(cmp.Or(inside.Budget.Limit, share), share)
	}
	why, usable := ncclUsable(placements)
	if usable {
		var failure ncclError
		switch err := w.connectCards(ctx, dev, nccl); {
		case !errors.As(err, &failure):
			w.summary = ", summing through NCCL " + nccl.Version
			return err
		case slices.ContainsFunc(placements, func(s placement) bool { return s.ChoseNCCL }):
			return fmt.Errorf("%w; %s=off sums through MPI", err, cuda.NCCLVariable)
		}
		why = ", since " + failure.Error()
	}
	switch {
	case w.comm != nil:
		w.summary = ", summing through " + w.comm.Name + why
	case usable: // a single rank sums nothing, but may be checking an installation
		w.summary = ", without NCCL" + why
	default:
		w.summary = ""
	}
	return nil
}

func hasCard(s placement) bool { return s.Card != "" }

// shareOf returns a rank's share of its device's memory, or 0 if it has the device to itself.
func shareOf(placements []placement, mine placement) int {
	sharing, free := 0, mine.Free
	for _, s := range placements {
		if s.sharedWith(mine) {
			sharing, free = sharing+1, min(free, s.Free) // the lowest figure accounts for every rank's context
		}
	}
	if sharing == 1 {
		return 0
	}
	return free / sharing
}

// ncclUsable reports whether the ranks can use NCCL. If they have cards and cannot, why is a
// clause that gives the reason.
func ncclUsable(placements []placement) (why string, usable bool) {
	if !slices.ContainsFunc(placements, hasCard) {
		return "", false
	}
	for rank, s := range placements {
		switch first := slices.IndexFunc(placements, s.sharedWith); {
		case !hasCard(s):
			return fmt.Sprintf(", since rank %d has no card", rank), false
		case first < rank: // NCCL refuses that
			return fmt.Sprintf(", since ranks %d and %d share a card", first, rank), false
		}
	}
	if rank := slices.IndexFunc(placements, func(s placement) bool { return s.NoNCCL != "" }); rank >= 0 {
		return fmt.Sprintf(", since rank %d has %s", rank, placements[rank].NoNCCL), false
	}
	return "", true
}

// An ncclError is an error of NCCL on some rank, which all ranks have learned of.
type ncclError string

func (f ncclError) Error() string { return string(f) }

// agree returns the first rank's failure, if any rank had one, on every rank.
func (w *World) agree(failure error) error {
	var message []byte
	if failure != nil {
		message = []byte(failure.Error())
	}
	messages, err := w.round(gathering, "NCCL", message, failure)
	for rank, m := range messages {
		if len(m) > 0 {
			return ncclError(fmt.Sprintf("%s reports: %s", w.name(rank), m))
		}
	}
	return err
}

func (w *World) connectCards(ctx context.Context, dev *jit.Device, nccl *cuda.NCCL) (err error) {
	var id cuda.NCCLID
	if w.Rank() == 0 {
		id, err = nccl.NewID()
	}
	if err := w.agree(err); err != nil {
		return err
	}
	ids, err := Gather(ctx, w, id)
	if err != nil {
		return err
	}
	c, err := nccl.Connect(backend.AccessTo(dev).Device, ids[0], w.Rank(), w.Size(), w.agree)
	if c != nil {
		w.cards[dev] = c
	}
	return err
}
