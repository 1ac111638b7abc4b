package autograd_test

import (
	"context"
	"fmt"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func ExampleGrad() {
	dev, err := jit.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	x := tensor.FromSlice([]float32{1, 2, 3})
	slope := autograd.Grad(x.Mul(x).Mul(x).Sum(), x)[0]
	curvature := autograd.Grad(slope.Sum(), x)[0]
	if err := dev.Run(context.Background(), slope, curvature); err != nil {
		panic(err)
	}
	fmt.Println(slope)
	fmt.Println(curvature)
	// Output:
	// f32[3] [3 12 27]
	// f32[3] [6 12 18]
}

// A straight-through estimator rounds, but has the gradient of x itself.
func ExampleStopGradient() {
	dev, err := jit.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	x := tensor.FromSlice([]float32{0.25, 1.75})
	y := x.Add(autograd.StopGradient(x.Round().Sub(x)))
	grad := autograd.Grad(y.Sum(), x)[0]
	if err := dev.Run(context.Background(), y, grad); err != nil {
		panic(err)
	}
	fmt.Println(y, grad)
	// Output: f32[2] [0 2] f32[2] [1 1]
}

func ExampleRecompute() {
	dev, err := jit.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	w := tensor.FromSlice([]float32{1, -1, 2, 1}, 2, 2)
	block := func(x *tensor.Tensor) *tensor.Tensor { return x.Add(x.MatMul(w).ReLU()) }
	y := autograd.Recompute(block, tensor.FromSlice([]float32{3, 1}, 1, 2))
	grad := autograd.Grad(y.Sum(), w)[0]
	if err := dev.Run(context.Background(), grad); err != nil {
		panic(err)
	}
	fmt.Println(grad)
	// Output:
	// f32[2 2]
	// [[3 0]
	//  [1 0]]
}

// The gradient of a norm is NaN at zero, unless a rule says otherwise.
func ExampleWithGradient() {
	dev, err := jit.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	x := tensor.FromSlice([]float32{3, 4, 0, 0}, 2, 2)
	norm := x.Mul(x).Sum(1).Sqrt()
	safe := autograd.WithGradient(norm, []*tensor.Tensor{x}, func(g *tensor.Tensor) []*tensor.Tensor {
		return []*tensor.Tensor{x.Mul(g.Div(norm.AddConst(1e-20)).Unsqueeze(1))}
	})
	grad := autograd.Grad(safe.Sum(), x)[0]
	if err := dev.Run(context.Background(), grad); err != nil {
		panic(err)
	}
	fmt.Println(grad)
	// Output:
	// f32[2 2]
	// [[0.6 0.8]
	//  [  0   0]]
}
