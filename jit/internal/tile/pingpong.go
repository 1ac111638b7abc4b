package tile

import "github.com/heddle-ml/heddle/ptx"

// Warpgroups that started their matmuls at the same moment would also work on
// the results together, and leave the tensor cores idle. So they ping-pong:
// each waits at a barrier of its own, at which the one before it arrives.

const pingPongThreads = 2 * warpgroup

func (m *MMA) pingPongs() bool { return m.kern.loop.Async() && m.lastTeam() > 0 }

func (m *MMA) lastTeam() int { return m.Teams() - 1 }

// AwaitTurn comes before a team starts matmuls, inside PingPong.
func (m *MMA) AwaitTurn() {
	if m.pingPongs() {
		m.kern.Do(ptx.SyncGroup, m.Team().Add(1), pingPongThreads)
	}
}

// PassTurn lets the next team start its matmuls.
func (m *MMA) PassTurn() {
	if m.pingPongs() {
		team := m.Team()
		m.kern.Do(ptx.ArriveGroup, team.Eq(m.lastTeam()).Select(1, team.Add(2)), pingPongThreads)
	}
}

// PingPong gives the first team its turn before body, and takes the last signal after.
func (m *MMA) PingPong(body func()) {
	k := m.kern
	if !m.pingPongs() || k.producing {
		body()
		return
	}
	k.If(m.Team().Eq(m.lastTeam()), m.PassTurn)
	body()
	k.If(m.Team().Eq(0), m.AwaitTurn)
}
