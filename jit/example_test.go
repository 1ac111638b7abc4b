package jit_test

import (
	"context"
	"fmt"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/ptx"
	"github.com/heddle-ml/heddle/tensor"
)

func ExampleDevice_Run() {
	dev, err := jit.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	x := tensor.FromSlice([]float32{1, 2, 3, 4}, 2, 2)
	y := x.MatMul(x).AddConst(-12).ReLU().Sum(1)
	if err := dev.Run(context.Background(), y); err != nil {
		panic(err)
	}
	fmt.Println(tensor.ToSlice[float32](y))
	// Output: [0 13] <nil>
}

func ExampleDevice_Compile() {
	dev, err := jit.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	total := tensor.NewVar("total", tensor.Zeros(tensor.F32))
	x := tensor.Placeholder(tensor.F32)
	add, err := dev.Compile([]*tensor.Tensor{x}, total.Set(total.Value().Add(x)))
	if err != nil {
		panic(err)
	}
	for i := range 5 {
		if _, err := add.Run(context.Background(), tensor.Scalar(float32(i))); err != nil {
			panic(err)
		}
	}
	fmt.Println(tensor.Item[float32](total.Value()))
	// Output: 10 <nil>
}

// The device "none" compiles for a card that need not be there.
func ExampleOpen() {
	dev, err := jit.Open("none", jit.Options{Target: "sm_75"})
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	x, w := tensor.Placeholder(tensor.F16, 512, 1024), tensor.Placeholder(tensor.F16, 1024, 1024)
	layer, err := dev.Compile([]*tensor.Tensor{x, w}, x.MatMul(w).SiLU().Add(x))
	if err != nil {
		panic(err)
	}
	fmt.Println(len(layer.Kernels()), "kernel, on", layer.Kernels()[0].MMA)
	// Output: 1 kernel, on m16n8k8
}

// The device "sim" runs an op's kernel without a card.
func ExampleNewOp() {
	define := func(x ...*tensor.Tensor) []*tensor.Tensor {
		count := x[0].And(tensor.Scalar[int32](1))
		for bit := range int32(31) {
			count = count.Add(x[0].ShiftRight(tensor.Scalar(bit + 1)).And(tensor.Scalar[int32](1)))
		}
		return []*tensor.Tensor{count}
	}
	onesCount := jit.NewOp("ones_count", define, func(k *ptx.Kernel, in, out []jit.Array) (jit.Grid, bool) {
		const threads = 128
		i, n := k.Block(0).MulAdd(threads, k.Thread()), in[0].Size()
		k.If(i.Lt(n), func() {
			x := k.Load(ptx.S32, in[0].Addr.Index(i, 4).At(0))
			k.Store(out[0].Addr.Index(i, 4).At(0), k.Do(ptx.OnesCount, x))
		})
		return jit.Grid{X: (n + threads - 1) / threads, Threads: threads}, true
	})

	dev, err := jit.Open("sim")
	if err != nil {
		panic(err)
	}
	defer dev.Close()
	y := onesCount.Apply(tensor.FromSlice([]int32{0, 7, -1}))[0]
	if err := dev.Run(context.Background(), y); err != nil {
		panic(err)
	}
	fmt.Println(y)
	// Output: i32[3] [0 3 32]
}
