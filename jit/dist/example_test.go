package dist_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/tensor"
)

// The ranks find the mean of some points, of which each sees a part. The result is
// the same by itself and under mpirun.
func Example() {
	world, err := dist.Join()
	if err == nil {
		err = world.Close(fit(context.Background(), world))
	}
	if errors.Is(err, dist.ErrNoAnswer) {
		log.Print(err)
		world.Abort(1) // which ends the ranks that are stuck
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output: 3.0
}

func fit(ctx context.Context, world *dist.World) error {
	dev, err := world.Open(ctx, "auto")
	if err != nil {
		return err
	}
	defer dev.Close()
	all, rank := []float32{1, 2, 3, 4, 5}, world.Rank()
	points := tensor.FromSlice(all[len(all)*rank/world.Size() : len(all)*(rank+1)/world.Size()])

	mean := tensor.NewVar("mean", tensor.Zeros(tensor.F32))
	opt := optim.NewAdamW(0.1, mean)
	for range 200 {
		miss := points.Sub(mean.Value())
		grads, err := world.Sum(ctx, dev, autograd.Grad(miss.Mul(miss).Sum(), mean.Value())...)
		if err != nil {
			return err
		}
		if err := dev.Run(ctx, opt.Step(grads)); err != nil {
			return err
		}
	}
	found, err := tensor.Item[float32](mean.Value())
	if err == nil && rank == 0 {
		fmt.Printf("%.1f\n", found)
	}
	return err
}
