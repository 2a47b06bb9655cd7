// Package job runs RDMA programs between two pods, such as those of demo/job, in a lab of two nodes.
package job

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// Namespace is that of the job.
const Namespace = "jobs"

// Rail is an HCA that both nodes have, its netdev there, and the pods' interface on that.
type Rail struct{ HCA, Parent, Interface string }

// Rails are those of demo/job/values.yaml.
var Rails = []Rail{{"rxe0", "ib0", "rdma0"}, {"rxe1", "ib1", "rdma1"}}

// Rank is one pod of the job, on one rail.
type Rank struct {
	*corev1.Pod
	// Address is that of the pod's interface, and GIDIndex is where the HCA has it.
	Address  string
	GIDIndex int

	rail Rail
	lab  *lab.Lab
}

// Job is two running pods, on one rail.
type Job struct{ Server, Client Rank }

// The images of the lab. A node has the first from the start, and Import gives it the others.
const (
	ToolsImage     = "localhost/rdma-tools:lab"
	MPIImage       = "localhost/rdma-mpi:lab"
	LibrariesImage = "localhost/rdma-libraries:lab"
)

// Import gives both nodes an image.
func Import(l *lab.Lab, image string) error {
	name := strings.TrimSuffix(strings.TrimPrefix(image, "localhost/rdma-"), ":lab")
	return l.OnEachNode("ctr -n k8s.io images import --local /lab/" + name + ".tar")
}

// Start creates the job of demo/job with an image, and waits until both pods run.
func Start(ctx context.Context, l *lab.Lab, image string, rail Rail) (*Job, error) {
	manifest, err := os.ReadFile(checkout.Path("demo/job/job.yaml"))
	if err != nil {
		return nil, err
	}
	if err := l.Create(strings.ReplaceAll(string(manifest), MPIImage, image)); err != nil {
		return nil, err
	}
	var pods *corev1.PodList
	err = l.Wait("the job's pods", 4*time.Minute, func() (err error) {
		pods, err = l.Client.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
		if err == nil && len(pods.Items) != 2 {
			err = fmt.Errorf("%d of them run", len(pods.Items))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return Of(l, &pods.Items[0], &pods.Items[1], rail)
}

// Between returns the job of two pods that run, on no particular rail.
func Between(l *lab.Lab, server, client *corev1.Pod) *Job {
	return &Job{Server: Rank{Pod: server, lab: l}, Client: Rank{Pod: client, lab: l}}
}

// Of returns the job of two pods that run.
func Of(l *lab.Lab, server, client *corev1.Pod, rail Rail) (*Job, error) {
	j := &Job{Server: Rank{Pod: server, rail: rail, lab: l}, Client: Rank{Pod: client, rail: rail, lab: l}}
	var both errgroup.Group
	both.Go(j.Server.findGID)
	both.Go(j.Client.findGID)
	return j, both.Wait()
}

// On returns the same pods on another rail.
func (j *Job) On(rail Rail) (*Job, error) { return Of(j.Server.lab, j.Server.Pod, j.Client.Pod, rail) }

// Exec runs a script in the pod, and returns its output.
func (r *Rank) Exec(script string) (string, error) {
	out, err := r.lab.Kubectl("exec", "-n", r.Namespace, r.Name, "--", "sh", "-c", script)
	return strings.TrimSpace(out), err
}

// findGID uses the manual's script, which goes by the interface's address. GID 1 would work too, but it is the node's.
func (r *Rank) findGID() error {
	script, err := os.ReadFile(checkout.Path("demo/job/find-gid.sh"))
	if err != nil {
		return err
	}
	out, err := r.Exec(fmt.Sprintf("hca=%s; netdev=%s\n%s", r.rail.HCA, r.rail.Interface, script))
	if err != nil {
		return err
	}
	_, err = fmt.Sscan(out, &r.GIDIndex, &r.Address)
	return err
}

// Sizes of a message. ib_write_bw registers twice the size, so Large needs more than the runtime's 8 MiB of locked memory.
const (
	Small = 8192
	Large = 4718592
)

// WriteBandwidth runs ib_write_bw, which cannot send fewer than five messages.
func (j *Job) WriteBandwidth(size int) (Traffic, error) {
	command := func(r Rank) string {
		return fmt.Sprintf("ib_write_bw -d %s -F -n 5 -s %d -t 1 -u 20 -x %d", r.rail.HCA, size, r.GIDIndex)
	}
	return j.onOwnGIDs(18515, command(j.Server), command(j.Client)+" "+j.Server.Address)
}

// PingPong runs libfabric's fi_pingpong. It is told no GID, and finds the pod's own through the connection manager.
func (j *Job) PingPong() (Traffic, error) {
	command := "fi_pingpong -p verbs -e msg -I 10 -S 4096 -c -d " + j.Server.rail.HCA
	return j.onOwnGIDs(47592, command, command+" "+j.Server.Address)
}

// Register returns a script that registers memory on a container's first HCA, and prints "registered" or "refused".
// The program is a client that registers its buffer first, and then finds no server in its own pod.
func Register(mebibytes int) string {
	return fmt.Sprintf(`out=$(ibv_rc_pingpong -s %d 127.0.0.1 2>&1)
		case $out in
		*"Couldn't register MR"*) echo refused ;;
		*"local address"*) echo registered ;;
		*) echo "$out" ;;
		esac`, mebibytes<<20)
}
